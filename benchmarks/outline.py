"""Finds a request's tables and rows without parsing its values, which would slow the server."""

from collections.abc import Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def _messages(**messages: dict[int, str]) -> dict[str, Any]:
    """Message classes from `{number: "name type"}`. The type `[]` is repeated bytes."""
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="outline.proto", syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, declaration in fields.items():
            field_name, kind = declaration.split()
            added = message.field.add(name=field_name, number=number, label=kinds.LABEL_OPTIONAL)
            if kind in ("[]", "bytes"):
                added.type = kinds.TYPE_BYTES
                added.label = kinds.LABEL_REPEATED if kind == "[]" else kinds.LABEL_OPTIONAL
            else:
                added.type, added.type_name = kinds.TYPE_MESSAGE, f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {n: message_factory.GetMessageClass(pool.FindMessageTypeByName(n)) for n in messages}


# Mutations and groups are repeated on the wire but singular here. The parser therefore merges
# them, and a request's rows end up in one list per operation with no loop in Python.
_OUTLINE = _messages(
    Write={1: "tables []", 3: "rows []"},
    KeySet={1: "rows []"},
    Delete={1: "tables []", 2: "keys KeySet"},
    Mutation={
        1: "insert Write",
        2: "update Write",
        3: "upsert Write",
        4: "replace Write",
        5: "delete Delete",
    },
    Begin={4: "mutation_key Mutation"},
    Commit={1: "session bytes", 2: "transaction_id bytes", 4: "mutations Mutation"},
    Group={1: "mutations Mutation"},
    BatchWrite={1: "session bytes", 4: "groups Group"},
    Listed={4: "items []"},
)
Mutation, Begin, Commit, BatchWrite = (
    _OUTLINE[name] for name in ("Mutation", "Begin", "Commit", "BatchWrite")
)
Listed = _OUTLINE["Listed"]
"""A Commit's mutations or a BatchWrite's groups, each as bytes."""


def tables(merged: Any) -> set[bytes]:
    parts = (merged.insert, merged.update, merged.upsert, merged.replace, merged.delete)
    return set().union(*(part.tables for part in parts))


def rows(merged: Any) -> list[Sequence[bytes]]:
    """For each operation, its rows as serialised ListValues."""
    parts = (merged.insert, merged.update, merged.upsert, merged.replace, merged.delete.keys)
    return [part.rows for part in parts]

"""The fields we read of Spanner's replies.

Google's own classes take longer to import than a small load takes to run, so protobuf is given
just these. The tests hold them against Google's.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, struct_pb2
from google.rpc import status_pb2

# Field name: number and type; a type in a list is repeated.
_MESSAGES: dict[str, dict[str, tuple[int, Any]]] = {
    "Session": {"name": (1, "string")},
    "Transaction": {"id": (1, "bytes"), "precommit_token": (3, "bytes")},
    "CommitResponse": {"precommit_token": (4, "bytes")},
    "BatchWriteResponse": {"indexes": (1, ["int32"]), "status": (2, ".google.rpc.Status")},
    "Field": {"name": (1, "string")},
    "StructType": {"fields": (1, ["Field"])},
    "ResultSetMetadata": {"row_type": (1, "StructType")},
    "PartialResultSet": {
        "metadata": (1, "ResultSetMetadata"),
        "values": (2, [".google.protobuf.Value"]),
        "chunked_value": (3, "bool"),
    },
}


def _build() -> dict[str, Any]:
    imports = [struct_pb2.DESCRIPTOR.name, status_pb2.DESCRIPTOR.name]
    file = descriptor_pb2.FileDescriptorProto(
        name="spanner_sink/replies.proto", package="spanner_sink", dependency=imports
    )
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, (number, kind) in fields.items():
            label, kind = ("REPEATED", kind[0]) if isinstance(kind, list) else ("OPTIONAL", kind)
            scalar = kind.islower()
            message.field.add(
                name=field_name,
                number=number,
                label=f"LABEL_{label}",
                type=f"TYPE_{kind.upper() if scalar else 'MESSAGE'}",
                type_name=None if scalar else kind,
            )
    built = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    return {n: message_factory.GetMessageClass(m) for n, m in built.message_types_by_name.items()}


_CLASSES = _build()


def parse(name: str, data: bytes) -> Any:
    return _CLASSES[name].FromString(data)

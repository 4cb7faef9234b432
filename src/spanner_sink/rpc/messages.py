"""The fields we use of Spanner's messages.

Google's own classes take longer to import than a small load takes to run, so protobuf is given
just these. The tests hold them against Google's. A field that carries rows or keys is declared as
bytes, since the encoder makes those itself.
"""

from typing import Any

from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    duration_pb2,
    message_factory,
    struct_pb2,
    timestamp_pb2,
)
from google.rpc import status_pb2

# Field name: number and type; a type in a list is repeated.
MESSAGES: dict[str, dict[str, tuple[int, Any]]] = {
    "Session": {"name": (1, "string"), "creator_role": (5, "string"), "multiplexed": (6, "bool")},
    "CreateSessionRequest": {"database": (1, "string"), "session": (2, "Session")},
    "RequestOptions": {"priority": (1, "int32"), "transaction_tag": (3, "string")},
    "ReadWrite": {"multiplexed_session_previous_transaction_id": (2, "bytes")},
    "TransactionOptions": {
        "read_write": (1, "ReadWrite"),
        "exclude_txn_from_change_streams": (5, "bool"),
    },
    "TransactionSelector": {"id": (2, "bytes"), "begin": (3, "TransactionOptions")},
    "MultiplexedSessionPrecommitToken": {"precommit_token": (1, "bytes"), "seq_num": (2, "int32")},
    "Transaction": {
        "id": (1, "bytes"),
        "precommit_token": (3, "MultiplexedSessionPrecommitToken"),
    },
    "BeginTransactionRequest": {
        "session": (1, "string"),
        "options": (2, "TransactionOptions"),
        "request_options": (3, "RequestOptions"),
        "mutation_key": (4, "bytes"),
    },
    "CommitRequest": {
        "session": (1, "string"),
        "transaction_id": (2, "bytes"),
        "single_use_transaction": (3, "TransactionOptions"),
        "mutations": (4, ["bytes"]),
        "request_options": (6, "RequestOptions"),
        "max_commit_delay": (8, ".google.protobuf.Duration"),
        "precommit_token": (9, "MultiplexedSessionPrecommitToken"),
    },
    "CommitResponse": {
        "commit_timestamp": (1, ".google.protobuf.Timestamp"),
        "precommit_token": (4, "MultiplexedSessionPrecommitToken"),
    },
    "RollbackRequest": {"session": (1, "string"), "transaction_id": (2, "bytes")},
    "MutationGroup": {"mutations": (1, ["bytes"])},
    "BatchWriteRequest": {
        "session": (1, "string"),
        "request_options": (3, "RequestOptions"),
        "mutation_groups": (4, ["MutationGroup"]),
        "exclude_txn_from_change_streams": (5, "bool"),
    },
    "BatchWriteResponse": {"indexes": (1, ["int32"]), "status": (2, ".google.rpc.Status")},
    "Type": {
        "code": (1, "int32"),
        "array_element_type": (2, "Type"),
        "type_annotation": (4, "int32"),
    },
    "ParamTypesEntry": {"key": (1, "string"), "value": (2, "Type")},
    "ExecuteSqlRequest": {
        "session": (1, "string"),
        "transaction": (2, "TransactionSelector"),
        "sql": (3, "string"),
        "params": (4, ".google.protobuf.Struct"),
        "param_types": (5, ["ParamTypesEntry"]),
        "request_options": (11, "RequestOptions"),
    },
    "ReadRequest": {
        "session": (1, "string"),
        "transaction": (2, "TransactionSelector"),
        "table": (3, "string"),
        "index": (4, "string"),
        "columns": (5, ["string"]),
        "key_set": (6, "bytes"),
        "limit": (8, "int64"),
        "request_options": (11, "RequestOptions"),
    },
    "Field": {"name": (1, "string"), "type_": (2, "Type")},
    "StructType": {"fields": (1, ["Field"])},
    "ResultSetMetadata": {"row_type": (1, "StructType"), "transaction": (2, "Transaction")},
    "PartialResultSet": {
        "metadata": (1, "ResultSetMetadata"),
        "values": (2, [".google.protobuf.Value"]),
        "chunked_value": (3, "bool"),
        "precommit_token": (8, "MultiplexedSessionPrecommitToken"),
    },
    "UpdateDatabaseDdlRequest": {
        "database": (1, "string"),
        "statements": (2, ["string"]),
        "operation_id": (3, "string"),
    },
    "GetOperationRequest": {"name": (1, "string")},
    "Operation": {"name": (1, "string"), "done": (3, "bool"), "error": (4, ".google.rpc.Status")},
    "TestIamPermissionsRequest": {"resource": (1, "string"), "permissions": (2, ["string"])},
    "TestIamPermissionsResponse": {"permissions": (1, ["string"])},
}


def _build() -> dict[str, Any]:
    imports = [
        each.DESCRIPTOR.name for each in (duration_pb2, struct_pb2, timestamp_pb2, status_pb2)
    ]
    file = descriptor_pb2.FileDescriptorProto(
        name="spanner_sink/messages.proto", package="spanner_sink", dependency=imports
    )
    for name, fields in MESSAGES.items():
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


def make(kind: str, /, **fields: Any) -> Any:
    """A message. A field that is None is left out, and a dict stands for a message."""
    return _CLASSES[kind](**fields)


def encode(kind: str, /, **fields: Any) -> bytes:
    data: bytes = _CLASSES[kind](**fields).SerializeToString()
    return data


def parse(kind: str, data: bytes) -> Any:
    return _CLASSES[kind].FromString(data)


def number(kind: str, field: str) -> int:
    return MESSAGES[kind][field][0]

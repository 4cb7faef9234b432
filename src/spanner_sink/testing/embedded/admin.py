"""The RPCs of the database admin API."""

from collections.abc import Callable
from typing import Any

from google.protobuf import descriptor_pb2, message

from spanner_sink.testing.embedded.sessions import Sessions
from spanner_sink.testing.embedded.status import Code, Refusal, invalid, not_found
from spanner_sink.testing.embedded.storage import Storage
from spanner_sink.testing.protos import pb


class Admin:
    def __init__(self, storage: Storage, sessions: Sessions) -> None:
        self._storage = storage
        self._check_database = sessions.check_database
        self._operations: dict[str, Any] = {}

    def get_database(self, request: Any) -> Any:
        self._check_database(request.name)
        dialect = "POSTGRESQL" if self._storage.schema.postgresql else "GOOGLE_STANDARD_SQL"
        return pb.Database(name=request.name, state="READY", database_dialect=dialect)

    def get_database_ddl(self, request: Any) -> Any:
        self._check_database(request.database)
        return pb.GetDatabaseDdlResponse(statements=self._storage.statements)

    def update_database_ddl(self, request: Any) -> Any:
        """A bad first statement fails the call. A later one fails the operation."""
        self._check_database(request.database)
        id_ = request.operation_id or f"_auto_op_{len(self._operations)}"
        operation = pb.Operation(name=f"{request.database}/operations/{id_}", done=True)
        if operation.name in self._operations:
            raise Refusal(Code.ALREADY_EXISTS, f"Operation already exists: {operation.name}")
        if not request.statements:
            raise invalid("UpdateDatabaseDdl needs a statement.")
        protos = _proto_kinds(request.proto_descriptors)
        progress = pb.UpdateDatabaseDdlMetadata(
            database=request.database, statements=request.statements
        )
        try:
            for statement in request.statements:
                self._storage.change_schema(statement, protos)
                progress.commit_timestamps.add().GetCurrentTime()
            operation.response.Pack(pb.Empty())
        except Refusal as refusal:
            if not progress.commit_timestamps:
                raise
            operation.error.CopyFrom(refusal.proto())
        operation.metadata.Pack(progress)
        self._operations[operation.name] = operation
        return operation

    def get_operation(self, request: Any) -> Any:
        if request.name not in self._operations:
            raise not_found(f"Operation not found: {request.name}")
        return self._operations[request.name]

    def test_iam_permissions(self, request: Any) -> Any:
        self._check_database(request.resource)
        return pb.TestIamPermissionsResponse(permissions=request.permissions)


HANDLERS: dict[str, Callable[[Admin, Any], Any]] = {
    "GetDatabase": Admin.get_database,
    "GetDatabaseDdl": Admin.get_database_ddl,
    "UpdateDatabaseDdl": Admin.update_database_ddl,
    "GetOperation": Admin.get_operation,
    "TestIamPermissions": Admin.test_iam_permissions,
}


def _proto_kinds(descriptors: bytes) -> dict[str, str]:
    """PROTO or ENUM for each name in a serialised FileDescriptorSet."""
    try:
        files = descriptor_pb2.FileDescriptorSet.FromString(descriptors).file
    except message.DecodeError:
        raise invalid("proto_descriptors is not a FileDescriptorSet") from None
    kinds: dict[str, str] = {}
    scopes: list[Any] = [(file.package, file.message_type, file.enum_type) for file in files]
    for prefix, messages, enums in scopes:
        kinds |= {f"{prefix}.{enum.name}".lstrip("."): "ENUM" for enum in enums}
        for nested in messages:
            name = f"{prefix}.{nested.name}".lstrip(".")
            kinds[name] = "PROTO"
            scopes.append((name, nested.nested_type, nested.enum_type))
    return kinds

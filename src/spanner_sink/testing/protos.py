"""Google's message classes without their proto-plus wrappers, which are many times slower."""

from typing import Any, NamedTuple

from google.cloud.spanner_admin_database_v1 import types as _database
from google.cloud.spanner_admin_instance_v1 import types as _instance
from google.cloud.spanner_v1 import types as _spanner
from google.iam.v1 import iam_policy_pb2
from google.longrunning import operations_pb2
from google.protobuf import empty_pb2, struct_pb2, timestamp_pb2


class _Messages:
    def __getattr__(self, name: str) -> Any:
        modules = (_spanner, _database, _instance)
        for module in (
            *modules,
            iam_policy_pb2,
            operations_pb2,
            empty_pb2,
            struct_pb2,
            timestamp_pb2,
        ):
            if found := getattr(module, name, None):
                setattr(self, name, found.pb() if module in modules else found)
                return getattr(self, name)
        raise AttributeError(name)


class Method(NamedTuple):
    path: str
    request: Any
    reply: Any
    streams: bool


pb = _Messages()
TypeCode = _spanner.TypeCode

_REPLIES = {
    "google.spanner.v1.Spanner": {
        "CreateSession": pb.Session,
        "BatchCreateSessions": pb.BatchCreateSessionsResponse,
        "GetSession": pb.Session,
        "DeleteSession": pb.Empty,
        "BeginTransaction": pb.Transaction,
        "Commit": pb.CommitResponse,
        "Rollback": pb.Empty,
        "BatchWrite": pb.BatchWriteResponse,
        "StreamingRead": pb.PartialResultSet,
        "ExecuteStreamingSql": pb.PartialResultSet,
    },
    "google.spanner.admin.database.v1.DatabaseAdmin": {
        "CreateDatabase": pb.Operation,
        "GetDatabase": pb.Database,
        "GetDatabaseDdl": pb.GetDatabaseDdlResponse,
        "UpdateDatabaseDdl": pb.Operation,
        "TestIamPermissions": pb.TestIamPermissionsResponse,
    },
    "google.spanner.admin.instance.v1.InstanceAdmin": {"CreateInstance": pb.Operation},
    "google.longrunning.Operations": {"GetOperation": pb.Operation},
}
_REQUESTS = {"StreamingRead": "ReadRequest", "ExecuteStreamingSql": "ExecuteSqlRequest"}

METHODS = {
    name: Method(
        f"/{service}/{name}",
        getattr(pb, _REQUESTS.get(name, f"{name}Request")),
        reply,
        streams=reply in (pb.BatchWriteResponse, pb.PartialResultSet),
    )
    for service, replies in _REPLIES.items()
    for name, reply in replies.items()
}
WRITES = frozenset(["Commit", "BatchWrite"])

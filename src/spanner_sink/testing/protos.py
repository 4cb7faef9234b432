"""Google's message classes without their proto-plus wrappers, which are many times slower."""

from typing import Any

from google.cloud.spanner_admin_database_v1 import types as _database
from google.cloud.spanner_admin_instance_v1 import types as _instance
from google.cloud.spanner_v1 import types as _spanner


class _Messages:
    def __getattr__(self, name: str) -> Any:
        for module in (_spanner, _database, _instance):
            if hasattr(module, name):
                setattr(self, name, getattr(module, name).pb())
                return getattr(self, name)
        raise AttributeError(name)


pb = _Messages()
TypeCode = _spanner.TypeCode

SPANNER = "google.spanner.v1.Spanner"
DATABASE_ADMIN = "google.spanner.admin.database.v1.DatabaseAdmin"
INSTANCE_ADMIN = "google.spanner.admin.instance.v1.InstanceAdmin"

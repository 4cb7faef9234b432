"""A database under test. Every kind is set up and read through Google's own client."""

import re
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import grpc
import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud import spanner
from google.cloud.spanner_v1 import _helpers

from spanner_sink.testing.lexer import split_statements
from tests.testing.wire import Wire, delete_all

# Without this, Google's client asks the metadata server for its region, whatever its settings.
_helpers._cloud_region = "global"


def connect(database, endpoint):
    """Google's client. With no endpoint it goes to Cloud Spanner, on default credentials."""
    _, project, _, instance, _, name = database.split("/")
    local = {"credentials": AnonymousCredentials(), "client_options": {"api_endpoint": endpoint}}
    client = spanner.Client(project, disable_builtin_metrics=True, **local if endpoint else {})
    return client, client.instance(instance).database(name)


class Server:
    def __init__(self, engine, database, endpoint=None):
        self.engine, self.database, self.endpoint = engine, database, endpoint
        self.client, self.google = connect(database, endpoint)
        options = "SELECT option_name, option_value FROM information_schema.database_options"
        self.postgresql = ("database_dialect", "POSTGRESQL") in self.query(options)
        self.dialect = "postgresql" if self.postgresql else "googlesql"
        self.wire = Wire(self.google.spanner_api.transport.grpc_channel, database)
        self.tables = []

    def run_ddl(self, script):
        # No retry, or an emulator that has crashed would be waited on for an hour.
        self.client.database_admin_api.update_database_ddl(
            database=self.database, statements=split_statements(script, self.postgresql), retry=None
        ).result()

    @contextmanager
    def holding(self, script, optional=False):
        """Creates what `script` defines, and afterwards drops that and nothing else."""
        undo, tables = [], []
        try:
            for statement in split_statements(script, self.postgresql):
                try:
                    self.run_ddl(statement)
                except Exception as error:
                    if optional and self.engine == "emulator":
                        pytest.skip(f"This emulator is too old: {str(error)[:100]}")
                    raise
                if made := re.match(r"CREATE .*?(TABLE|INDEX|SCHEMA) ([\w.]+)", statement):
                    undo.insert(0, f"DROP {made[1]} {made[2]}")
                    tables += [made[2]] if made[1] == "TABLE" else []
            self.tables += tables
            yield self
        finally:
            self.tables = [table for table in self.tables if table not in tables]
            if undo:
                self.run_ddl(";".join(undo))

    def standard(self):
        return self.holding(Path(__file__).with_name(f"{self.dialect}.sql").read_text())

    def wipe(self):
        self.wire.commit(*map(delete_all, reversed(self.tables)))

    def rows(self, table, columns):
        with self.google.snapshot() as snapshot:
            found = snapshot.read(table, columns.split(), spanner.KeySet(all_=True))
            return [tuple(row) for row in found]

    def query(self, sql, **options):
        with self.google.snapshot() as snapshot:
            return [tuple(row) for row in snapshot.execute_sql(sql, **options)]

    def needs_batch_write(self):
        if not self._has_batch_write:
            pytest.skip("This emulator is too old for BatchWrite")

    @cached_property
    def _has_batch_write(self):
        try:
            return bool(list(self.wire.batch_write([delete_all("conf_types")])))
        except grpc.RpcError as error:
            if self.engine == "emulator" and error.code() == grpc.StatusCode.UNIMPLEMENTED:
                return False
            raise

    def only(self, dialect):
        if dialect not in (None, self.dialect):
            pytest.skip(f"Only {dialect} has this")

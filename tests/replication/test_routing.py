"""Rows that may have to commit together go to one writer, and all others are spread."""

from spanner_sink.replication import Route, holds, routing
from tests.replication.simulation.database import SCHEMA, SOURCE_KEYS
from tests.replication.support import replica


def test_parents_and_children_are_spread_by_their_own_keys():
    assert routing(SCHEMA, ["orders", "Lines"]) == {
        "orders": Route("Orders", ("Id",)),
        "Lines": Route("Lines", ("Id", "Line")),
    }


def test_tables_that_can_form_a_circle_share_one_writer():
    routes = routing(SCHEMA, [table.name for table in SCHEMA], SOURCE_KEYS)
    assert routes["Customers"] == routes["Orders"] == routes["Notes"] == Route("Customers", ())
    assert routes["Teams"] == routes["People"] == Route("People", ())
    assert routes["Products"] == routes["Offers"] == Route("Offers", ())
    assert routes["Staff"] == Route("Staff", ())
    assert routes["Lines"] == Route("Lines", ("Id", "Line"))


def test_constraints_within_a_tenant_leave_tenants_free(local_spanner):
    local = local_spanner(
        """
        CREATE TABLE U (
            Tenant INT64 NOT NULL, Id INT64 NOT NULL, Boss INT64, Email STRING(MAX),
            FOREIGN KEY (Tenant, Boss) REFERENCES U (Tenant, Id)
        ) PRIMARY KEY (Tenant, Id);
        CREATE UNIQUE INDEX ByEmail ON U (Email, Tenant);
        CREATE TABLE Plain (Id INT64 NOT NULL, V INT64) PRIMARY KEY (Id);
        CREATE INDEX ByV ON Plain (V);
        """
    )
    with replica(local) as writer:
        schema = writer.client.schema()
    assert routing(schema, ["U"]) == {"U": Route("U", ("Tenant",))}
    assert (holds(schema, "U"), holds(schema, "Plain")) == (True, False)

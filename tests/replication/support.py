from spanner_sink import Mutation, SpannerWriterOptions
from spanner_sink.replication import HoldOptions, ReplicaWriter

SHOP = """
CREATE TABLE Customers (Id INT64 NOT NULL, Email STRING(MAX), Bio STRING(MAX)) PRIMARY KEY (Id);
CREATE UNIQUE NULL_FILTERED INDEX ByEmail ON Customers (Email);
CREATE TABLE Orders (
    Id INT64 NOT NULL, Buyer INT64, Total INT64,
    CONSTRAINT ToBuyer FOREIGN KEY (Buyer) REFERENCES Customers (Id),
    CONSTRAINT Positive CHECK (Total >= 0)
) PRIMARY KEY (Id);
CREATE TABLE Lines (Id INT64 NOT NULL, Line INT64 NOT NULL, Qty INT64) PRIMARY KEY (Id, Line),
    INTERLEAVE IN PARENT Orders ON DELETE CASCADE;
CREATE TABLE Plain (Id INT64 NOT NULL, V INT64) PRIMARY KEY (Id);
"""
QUICK = {"recovery_initial_backoff": 0.005, "recovery_max_backoff": 0.05, "recovery_timeout": 30}


def replica(local, on_failure=None, *, hold=None, options=None, **arguments):
    return ReplicaWriter(
        local.database,
        emulator_endpoint=local.endpoint,
        on_failure=on_failure,
        hold=HoldOptions(**hold or {}),
        options=SpannerWriterOptions(**QUICK | (options or {})),
        **arguments,
    )


def put(table, **row):
    return Mutation.insert_or_update(table, row)


def write(writer, *mutations):
    for mutation in mutations:
        writer.write(mutation)


def seed(local, *mutations):
    with replica(local, alone=True) as writer:
        write(writer, *mutations)

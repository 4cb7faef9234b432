"""A writer wired to a LocalSpanner, and ways to look at what went over the wire."""

import re
import time
from pathlib import Path

from spanner_sink import SpannerWriter, SpannerWriterOptions

QUICK = {"recovery_initial_backoff": 0.005, "recovery_max_backoff": 0.02, "linger": 60}
KV = "CREATE TABLE T (Id INT64 NOT NULL, V INT64) PRIMARY KEY (Id);"
FAMILY = """
CREATE TABLE P (Id INT64 NOT NULL, V INT64) PRIMARY KEY (Id);
CREATE TABLE C (Id INT64 NOT NULL, K INT64 NOT NULL) PRIMARY KEY (Id, K),
    INTERLEAVE IN PARENT P ON DELETE CASCADE;
CREATE TABLE F (Id INT64 NOT NULL, P INT64, CONSTRAINT ToP FOREIGN KEY (P) REFERENCES P (Id))
    PRIMARY KEY (Id);
"""


def connect(local, on_failure=None, **options):
    """Backoffs are short, and nothing is sent by linger, unless the options say otherwise."""
    return SpannerWriter(
        local.database,
        emulator_endpoint=local.endpoint,
        on_failure=on_failure,
        options=SpannerWriterOptions(**QUICK | options),
    )


def mutations_of(request):
    if hasattr(request, "mutation_groups"):
        return [mutation for group in request.mutation_groups for mutation in group.mutations]
    return list(request.mutations)


def rows_of(request):
    """Each row or key in a write request, as the text of its values."""
    rows = []
    for mutation in mutations_of(request):
        body = getattr(mutation, mutation.WhichOneof("operation"))
        listed = body.key_set.keys if mutation.HasField("delete") else body.values
        rows += [tuple(value.string_value for value in row.values) for row in listed]
    return rows


def writes(local):
    return local.requests.messages("Commit") + local.requests.messages("BatchWrite")


def sizes(local):
    return sorted((len(rows_of(request)) for request in writes(local)), reverse=True)


def schema_reads(local):
    queries = local.requests.messages("ExecuteStreamingSql")
    return sum("information_schema.tables" in query.sql for query in queries)


def eventually(condition, timeout=30, interval=0.005):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Still not so after {timeout} s"
        time.sleep(interval)
    return result


def blocks(page, language):
    """The code blocks of a page of the manual, named from the project's root."""
    text = (Path(__file__).parent.parent / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)

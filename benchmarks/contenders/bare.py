"""The least that a fenced commit can cost in Python: its two gRPC calls, on bytes made before."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import grpc

from benchmarks.contenders import Target, Write
from spanner_sink.testing.protos import METHODS, pb

_BEGIN = pb.BeginTransactionRequest(
    mutation_key={"insert": {"table": "Orders"}}
).SerializeToString()


@cache
def _commit_of(rows: int) -> bytes:
    empty_rows = {"insert_or_update": {"table": "Orders", "values": [{}] * rows}}
    return pb.CommitRequest(mutations=[empty_rows]).SerializeToString()


@contextmanager
def calls(target: Target) -> Iterator[Write]:
    def run(rows: Any) -> None:
        begin(_BEGIN)
        commit(_commit_of(rows))

    with grpc.insecure_channel(target.endpoint) as channel:
        begin, commit = (
            channel.unary_unary(METHODS[name].path, _registered_method=True)
            for name in ("BeginTransaction", "Commit")
        )
        yield run

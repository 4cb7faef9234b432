"""Reads and queries, one attempt each. A failure is returned as its `Status`."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

import pyarrow as pa

from spanner_sink.core.outcomes import Remedy, Status
from spanner_sink.encoding import arrays
from spanner_sink.encoding.column import normal_form
from spanner_sink.options import RpcPriority, SpannerWriterOptions
from spanner_sink.rpc import messages
from spanner_sink.rpc.exchange import Call, Exchange, Sessions
from spanner_sink.rpc.results import Result, read_result
from spanner_sink.schema import Index, Schema, Table, catalog

Question = tuple[str, dict[str, Any]]
"""The name of a request message, and its fields but for the session and request options."""

_METHODS = {"ExecuteSqlRequest": "ExecuteStreamingSql", "ReadRequest": "StreamingRead"}
_PRIORITIES = {None: None, RpcPriority.LOW: 1, RpcPriority.MEDIUM: 2, RpcPriority.HIGH: 3}
_KEY_BYTES = 4 << 20  # A read request may have 10 MiB.


def request_options(options: SpannerWriterOptions, *, in_transaction: bool) -> Any:
    tag = options.transaction_tag if in_transaction else None
    if not (tag or options.rpc_priority):
        return None
    priority = _PRIORITIES[options.rpc_priority]
    return messages.make("RequestOptions", priority=priority, transaction_tag=tag)


def query(sql: str, **fields: Any) -> Question:
    return "ExecuteSqlRequest", {"sql": sql, **fields}


def keyed_reads(
    table: str, index: str | None, keys: pa.Array, columns: Sequence[str], limit: int | None = None
) -> list[Question]:
    """As many reads as the keys need. Each of `keys` is a field of a KeySet."""
    ends, fields = arrays.offsets(keys), {"table": table, "index": index, "columns": columns}
    cuts = [*dict.fromkeys(ends.searchsorted(range(ends[0], ends[-1], _KEY_BYTES))), len(keys)]
    key_sets = (arrays.content(keys[a:b]) for a, b in pairwise(cuts) if a < b)
    return [("ReadRequest", fields | {"key_set": k.tobytes(), "limit": limit}) for k in key_sets]


class Reads:
    def __init__(self, sessions: Sessions, options: SpannerWriterOptions) -> None:
        self._sessions = sessions
        self._alone = request_options(options, in_transaction=False)
        self._in_transaction = request_options(options, in_transaction=True)

    def ask(
        self, questions: Sequence[Question], session: str | None = None
    ) -> Exchange[list[Result | Status]]:
        """Side by side."""
        found = session or (yield from self._sessions.get())
        if isinstance(found, Status):
            return [found] * len(questions)
        calls = []
        for kind, fields in questions:
            options = self._in_transaction if "transaction" in fields else self._alone
            payload = messages.encode(kind, session=found, request_options=options, **fields)
            calls.append(Call(_METHODS[kind], found, payload))
        replies = yield from self._sessions.call_all(calls)
        return [reply.status or read_result(reply.messages) for reply in replies]

    def lookup(
        self, table: Table, index: Index | None, keys: pa.Array, columns: Sequence[str]
    ) -> Exchange[dict[str, pa.Array] | Status | None]:
        """These columns of the rows with these keys, in normal form; None if they are unusable."""
        reads = keyed_reads(table.name, index.name if index else None, keys.unique(), columns)
        values: list[list[Any]] = [[] for _ in columns]
        for answer in (yield from self.ask(reads)):
            if isinstance(answer, Status):
                return answer
            for column, more in zip(values, answer.values, strict=False):
                column += more
        rejected: list[int] = []
        found = {
            name: normal_form(column, table.column(name).type, lambda at, _: rejected.extend(at))
            for name, column in zip(columns, values, strict=True)
        }
        return None if rejected else found

    def schema(self, names: Collection[str] | None) -> Exchange[Schema | Status]:
        """These tables and all that are tied to them, or with None the whole catalog."""
        wanted = None if names is None else catalog.bare(names)
        while True:
            queries = catalog.queries(wanted)
            answers = yield from self.ask([*map(query, queries.values())])
            results: dict[str, list[catalog.Row]] = defaultdict(list)
            hides_cascades = False
            for view, answer in zip(queries, answers, strict=True):
                if isinstance(answer, Result):
                    fields = [column.name.lower() for column in answer.columns]
                    results[view] = [dict(zip(fields, row, strict=True)) for row in answer.rows()]
                elif view == catalog.OPTIONAL_VIEW and not answer.transient:
                    hides_cascades = True
                else:
                    return answer
            if wanted is None or (tied := catalog.with_ties(wanted, results)) == wanted:
                break
            wanted = tied
        schema = catalog.build_schema(results, (), hides_cascades=hides_cascades)
        missing = [
            n for n in names or () if not schema.find(n) and catalog.may_be_table(n, results)
        ]
        if not missing:
            return schema
        unlisted = yield from self._unlisted(missing, schema.postgres)
        if isinstance(unlisted, Status):
            return unlisted
        return catalog.build_schema(results, unlisted, hides_cascades=hides_cascades)

    def _unlisted(self, names: Sequence[str], postgres: bool) -> Exchange[list[Table] | Status]:
        """Those of the names that can be read all the same, with the columns that the reply has."""
        mark = '"' if postgres else "`"
        # PostgreSQL's queries mind case, though its mutations do not.
        spellings = sorted({*names, *map(str.lower, names)} if postgres else set(names))
        quoted = (".".join(mark + part + mark for part in name.split(".")) for name in spellings)
        answers = yield from self.ask([query(f"SELECT * FROM {name} LIMIT 0") for name in quoted])
        tables = []
        for name, answer in zip(spellings, answers, strict=True):
            if isinstance(answer, Result):
                tables.append(Table(name.lower(), tuple(answer.columns), ()))
            elif answer.remedy is not Remedy.SPLIT:
                return answer
        return tables

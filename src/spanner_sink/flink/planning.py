"""Asking the user's planner for a query's changelog, in the form that Spanner needs.

The query is planned as for any upsert sink with a primary key, so Flink adds its materializer where
retractions could overtake one another. No setting of the user's is changed to get there.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from spanner_sink.errors import ConfigurationError
from spanner_sink.flink.java_types import describe
from spanner_sink.flink.jvm import Java, call_planner, flink, is_a
from spanner_sink.flink.target import Target
from spanner_sink.mutation import Operation
from spanner_sink.schema import Schema

# Operators that emit a delete only when their input has one, or when the row has truly gone.
_KEEP_DELETES = {
    "Calc",
    "PythonCalc",
    "AsyncCalc",
    "Exchange",
    "DropUpdateBefore",
    "ChangelogNormalize",
    "WatermarkAssigner",
    "MiniBatchAssigner",
    "Union",
    "LookupJoin",
    "TableSourceScan",
    "DataStreamScan",
}


def plan(
    j_tenv: Java,
    j_query: Java,
    columns: Sequence[tuple[str, Java]],
    target: Target,
    schema: Schema | None,
    j_conflict_strategy: Java = None,
) -> tuple[Target, Java]:
    """The target, completed and checked, and the operation that gives its rows.

    The query fills `columns` by position; Flink checks it against their types and casts it.
    """
    fields, j_layouts = zip(*(describe(*column) for column in columns), strict=True)
    key = target.find_key([field.name for field in fields], schema)
    target = replace(target, fields=fields, key=key)
    if schema:
        target.check(schema)
    sink = _Sink(j_query, target.table, columns, j_layouts)
    if not is_streaming(j_tenv):
        if j_conflict_strategy and j_conflict_strategy.getBehavior().name() != "DEDUPLICATE":
            raise ConfigurationError("In batch mode, ON CONFLICT can only DO DEDUPLICATE")
        return target, sink.of_inserts()

    planner = j_tenv.getPlanner()
    j_operation = sink.of_upserts(key, j_conflict_strategy)
    node = planner.getExplainGraphs([j_operation])._2().head()
    kinds = _row_kinds(planner, node.getInput())
    if kinds == {"INSERT"} and not (j_conflict_strategy and node.upsertMaterialize()):
        return target, sink.of_inserts()
    if not key or target.operation is not Operation.INSERT_OR_UPDATE:
        raise ConfigurationError(
            f"The query for table {target.table} updates its rows, so it needs the table's "
            "primary key, and the operation insert_or_update"
        )
    target = replace(target, updating=True, splits_updates=_splitter(planner, node, kinds))
    if schema:
        target.check(schema)
    return target, j_operation


@dataclass(frozen=True)
class _Sink:
    """The operation behind `to_changelog_stream`, built here to serve any table environment."""

    j_query: Java
    name: str
    columns: Sequence[tuple[str, Java]]
    j_layouts: Sequence[Java]

    def of_inserts(self) -> Java:
        return self._operation(flink().table.connector.ChangelogMode.insertOnly(), None)

    def of_upserts(self, key: Sequence[str], j_conflict_strategy: Java) -> Java:
        table = flink().table
        j_key = table.catalog.UniqueConstraint.primaryKey("key", list(key)) if key else None
        strategy = []
        if has_conflict_strategies():
            strategy = [j_conflict_strategy or table.api.InsertConflictStrategy.deduplicate()]
        return self._operation(table.connector.ChangelogMode.upsert(), j_key, *strategy)

    def _operation(self, j_mode: Java, j_key: Java, *strategy: Java) -> Java:
        catalog, api = flink().table.catalog, flink().table.api
        columns = [catalog.Column.physical(*column) for column in self.columns]
        # Resolved by hand, because Flink's resolver forbids the NULL keys that Spanner allows.
        resolved = catalog.ResolvedCatalogTable(
            catalog.ExternalCatalogTable(api.Schema.derived()),
            catalog.ResolvedSchema(columns, [], j_key),
        )
        # Internal rows pass through as they are, and positional names need no quoting later.
        fields = [api.DataTypes.FIELD(f"c{i}", each) for i, each in enumerate(self.j_layouts)]
        return flink().table.operations.ExternalModifyOperation(
            catalog.ContextResolvedTable.anonymous(self.name, resolved),
            self.j_query,
            j_mode,
            api.DataTypes.ROW(fields).notNull().toInternal(),
            *strategy,
        )


def is_streaming(j_tenv: Java) -> bool:
    # Not the environment's own flag, which is set even when it took batch mode from its parent.
    return is_a(j_tenv.getPlanner(), "StreamPlanner")


def has_conflict_strategies() -> bool:
    """Whether this Flink knows ON CONFLICT, as 2.3 does. Py4J calls a missing class a package."""
    return type(flink().table.api.InsertConflictStrategy).__name__ == "JavaClass"


def _row_kinds(planner: Java, node: Java) -> set[str]:
    mode = call_planner(planner, "plan.utils.ChangelogPlanUtils", "getChangelogMode", node).get()
    return {kind.name() for kind in mode.getContainedKinds()}


def _splitter(planner: Java, sink: Java, kinds: set[str]) -> str | None:
    """What in the plan can emit a delete for a row that is only being updated."""
    for node in _deleting(planner, sink.getInput()):
        if _name(node) not in _KEEP_DELETES and not _keeps_one_of_inserts(planner, node):
            return f"its {_name(node)}"
    if "UPDATE_BEFORE" in kinds or (sink.upsertMaterialize() and "DELETE" in kinds):
        return "retraction, which Flink uses as the query is not known to be unique on the key,"
    return None


def _keeps_one_of_inserts(planner: Java, node: Java) -> bool:
    """Whether it is a deduplication, which declares deletes but only ever replaces its row."""
    return (
        _name(node) == "Rank"
        and call_planner(planner, "plan.utils.RankUtil", "isTop1", node.rankRange())
        and _row_kinds(planner, node.getInput()) == {"INSERT"}
    )


def _deleting(planner: Java, node: Java) -> Iterator[Java]:
    """The nodes whose deletes reach this one's output."""
    if "DELETE" in _row_kinds(planner, node):
        yield node
        for child in node.getInputs():
            yield from _deleting(planner, child)


def _name(node: Java) -> str:
    return str(node.getClass().getSimpleName()).removeprefix("StreamPhysical")


def translate(j_tenv: Java, j_operations: Sequence[Java]) -> tuple[list[Java], list[Java]]:
    """The transformations of our operations, in order, and the rest. Sources are shared."""
    ours: list[Java] = []
    others: list[Java] = []
    for each in j_tenv.getPlanner().translate(list(j_operations)):
        # Flink 2.0 spells it TableToDataSteam.
        (ours if each.getName().startswith("TableToDataS") else others).append(each)
    return ours, others


def key_selector(planner: Java, j_rows: Java, positions: Java) -> Java:
    """Flink's own hash of the key fields of internal rows."""
    row_type = j_rows.getOutputType().getDataType().getLogicalType()
    return call_planner(
        planner,
        "plan.utils.KeySelectorUtil",
        "getRowDataSelector",
        planner.getFlinkContext().getClassLoader(),
        positions,
        flink().table.runtime.typeutils.InternalTypeInfo.of(row_type),
    )

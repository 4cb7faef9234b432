"""A Table's changelog as a stream of Flink's internal rows, keyed as Spanner keys it.

This is what `to_changelog_stream` does, but that method forbids the NULL keys that Spanner allows,
and a plain TableEnvironment lacks it. Given the key, Flink adds its materializer where retractions
could overtake one another.
"""

from collections.abc import Sequence

from py4j.protocol import Py4JJavaError
from pyflink.util.exceptions import JavaException

from spanner_sink.errors import SpannerSinkError
from spanner_sink.flink.jvm import DEDUPLICATE, Java, flink, planning
from spanner_sink.flink.target import Target
from spanner_sink.schema import Schema


def row_type(j_table: Java) -> Java:
    """Nullable, so that a stray NULL is one refused row and not Flink's reason to fail the job."""
    types = flink().table.api.DataTypes
    row = j_table.getResolvedSchema().toSourceRowDataType().getLogicalType()
    fields = [types.FIELD(f.getName(), types.of(f.getType()).nullable()) for f in row.getFields()]
    return types.ROW(fields).notNull()


def changelog(j_tenv: Java, j_table: Java, target: Target, schema: Schema | None) -> Java:
    """The transformation that gives the rows. Raises if the target cannot take their updates."""
    modes = flink().table.connector.ChangelogMode
    try:
        target.check_changelog(schema)
    except SpannerSinkError as only_inserts:
        try:
            return translate(j_tenv, j_table, (), modes.insertOnly())
        except (Py4JJavaError, JavaException) as error:
            if "doesn't support consuming" in str(error):
                raise only_inserts from None
            raise
    # With the rows as they were before each update, which is how a change of key shows.
    j_rows = translate(j_tenv, j_table, target.key, None)
    if _normalizes(j_rows):
        # A source of upserts has no such rows, and Flink would keep every row to make them.
        j_upserts = translate(j_tenv, j_table, target.key, modes.upsert())
        return j_rows if _normalizes(j_upserts) else j_upserts
    return j_rows


def _normalizes(j_rows: Java) -> bool:
    return any("ChangelogNormalize" in s.getName() for s in j_rows.getTransitivePredecessors())


def translate(j_tenv: Java, j_table: Java, key: Sequence[str], j_mode: Java) -> Java:
    """With no mode, the changes are whatever the query gives."""
    catalog, j_row = flink().table.catalog, row_type(j_table)
    named = zip(j_row.getLogicalType().getFieldNames(), j_row.getChildren(), strict=True)
    columns = [catalog.Column.physical(*column) for column in named]
    j_key = catalog.UniqueConstraint.primaryKey("key", list(key)) if key else None
    resolved = catalog.ResolvedCatalogTable(
        catalog.ExternalCatalogTable(flink().table.api.Schema.derived()),
        catalog.ResolvedSchema(columns, [], j_key),
    )
    operation = flink().table.operations.ExternalModifyOperation(
        catalog.ContextResolvedTable.anonymous("spanner", resolved),
        j_table.getQueryOperation(),
        j_mode,
        j_row.toInternal(),
    )
    with planning(j_tenv, DEDUPLICATE):
        return j_tenv.getPlanner().translate([operation])[0]

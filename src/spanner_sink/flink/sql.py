"""SQL with `'connector' = 'spanner'`.

Flink accepts such a CREATE TABLE as it is, and looks for the connector only to run an INSERT. So
each statement goes through Flink's parser here, the inserts into Spanner tables are given this
package's sink, and everything else is left to Flink.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from pyflink.table import TableEnvironment, TableResult
from pyflink.table.expressions import col
from pyflink.util.java_utils import load_java_class, to_jarray

from spanner_sink.errors import ConfigurationError
from spanner_sink.flink.jvm import Java, flink, is_a
from spanner_sink.flink.launch import SeveralJobsResult, start
from spanner_sink.flink.planning import has_conflict_strategies, is_streaming, plan, translate
from spanner_sink.flink.script import split_script
from spanner_sink.flink.sink import SpannerSink
from spanner_sink.flink.target import Target
from spanner_sink.flink.with_clause import from_with_clause
from spanner_sink.mutation import Operation

_INSERTS = ("SinkModifyOperation", "CreateTableASOperation", "ReplaceTableAsOperation")


def execute_sql(t_env: TableEnvironment, sql: str) -> TableResult:
    """Like `t_env.execute_sql`, with Spanner tables, and for one statement or a whole script.

    A bounded INSERT ends before the next statement starts; unbounded ones run side by side.
    Returns the last statement's result, whose `wait()` waits for every job that is still running.
    """
    return run_script(t_env, sql, lambda result: None)


def run_script(
    t_env: TableEnvironment, script: str, on_result: Callable[[TableResult], object]
) -> TableResult:
    """Run a script, passing on the result of each statement that is not an insert."""
    session = _Session(t_env, on_result)
    for statement in split_script(script):
        session.finish_bounded_job()
        try:
            session.run(statement.text)
        except Exception as error:
            error.add_note(f"In the {statement.keyword} statement at line {statement.line}.")
            raise
    return session.result()


class _Session:
    """What Flink's SQL Client adds to a table environment: SET, RESET and BEGIN STATEMENT SET."""

    def __init__(self, t_env: TableEnvironment, on_result: Callable[[TableResult], object]) -> None:
        self._t_env = t_env
        self._on_result = on_result
        self._statement_set: list[Java] | None = None
        self._last: TableResult | None = None
        self._bounded = False
        self._jobs: list[TableResult] = []

    def run(self, text: str) -> None:
        operation = self._t_env._j_tenv.getParser().parse(text)[0]
        if self._statement_set is not None:
            self._extend_statement_set(self._statement_set, operation)
        elif is_a(operation, "BeginStatementSetOperation"):
            self._statement_set = []
        elif is_a(operation, "StatementSetOperation"):
            self._insert(list(operation.getOperations()), text)
        elif any(is_a(operation, kind) for kind in _INSERTS):
            self._insert([operation], text)
        elif _configure(self._t_env, operation):
            self._last = TableResult(flink().table.api.internal.TableResultImpl.TABLE_RESULT_OK)
        else:
            self._last = self._t_env.execute_sql(text)
            self._on_result(self._last)

    def _extend_statement_set(self, inserts: list[Java], operation: Java) -> None:
        if _is_plain_insert(operation):
            inserts.append(operation)
        elif is_a(operation, "EndStatementSetOperation") and inserts:
            self._statement_set = None
            self._insert(inserts, "")
        else:
            raise ConfigurationError("A statement set holds one or more INSERTs, then END")

    def _insert(self, inserts: list[Java], text: str) -> None:
        if all(map(_is_plain_insert, inserts)):
            j_sinks = _build_sinks(self._t_env, inserts)
            self._bounded = all(map(_is_bounded, j_sinks))
            self._last = start(self._t_env, j_sinks)
        elif any(map(_is_spanner, inserts)):
            raise ConfigurationError(
                "A Spanner table takes only INSERT INTO, and shares a job only with INSERTs"
            )
        else:
            self._bounded = not is_streaming(self._t_env._j_tenv)
            self._last = self._t_env.execute_sql(text)
        if self._last.get_job_client():
            self._jobs.append(self._last)

    def finish_bounded_job(self) -> None:
        if self._bounded and self._last in self._jobs:
            self._jobs.pop().wait()

    def result(self) -> TableResult:
        if self._statement_set is not None:
            raise ConfigurationError("BEGIN STATEMENT SET has no END, so its inserts did not run")
        if self._last is None:
            raise ConfigurationError("The SQL holds no statement")
        if self._jobs in ([], [self._last]):
            return self._last
        return SeveralJobsResult(self._last, self._jobs)


def _configure(t_env: TableEnvironment, operation: Java) -> bool:
    """Carry out the operation if it is a SET or a RESET of one key."""
    setting = is_a(operation, "SetOperation")
    if not (setting or is_a(operation, "ResetOperation")) or not operation.getKey().isPresent():
        return False
    key = operation.getKey().get().strip()
    configuration = t_env._j_tenv.getConfig().getConfiguration()
    if setting:
        configuration.setString(key, operation.getValue().get())
    elif configuration.removeKey(key):
        # Planning an earlier insert will have copied it there.
        t_env._get_j_env().getConfiguration().removeKey(key)
    return True


def _is_plain_insert(operation: Java) -> bool:
    return is_a(operation, "SinkModifyOperation") and not (
        operation.isUpdate() or operation.isDelete()
    )


def _is_bounded(j_sink: Java) -> bool:
    source = load_java_class("org.apache.flink.streaming.api.transformations.WithBoundedness")
    return all(
        step.getBoundedness().name() == "BOUNDED"
        for step in j_sink.getTransitivePredecessors()
        if source.isInstance(step)
    )


def _options(insert: Java) -> dict[str, str]:
    if is_a(insert, "SinkModifyOperation"):
        return dict(insert.getContextResolvedTable().getResolvedTable().getOptions())
    return dict(insert.getCreateTableOperation().getCatalogTable().getOptions())


def _is_spanner(insert: Java) -> bool:
    return _options(insert).get("connector") == "spanner"


def _build_sinks(t_env: TableEnvironment, inserts: Sequence[Java]) -> list[Java]:
    t_env._before_execute()  # Loads the configured jars, which planning needs.
    j_tenv = t_env._j_tenv
    planned = [_plan_insert(j_tenv, insert) for insert in inserts if _is_spanner(insert)]
    others = [insert for insert in inserts if not _is_spanner(insert)]
    j_inputs, j_sinks = translate(j_tenv, [j_operation for _, _, j_operation in planned] + others)
    for (sink, target, _), j_rows in zip(planned, j_inputs, strict=True):
        j_sinks.append(sink._build(t_env._get_j_env(), j_rows, target)[0])
    return j_sinks


def _plan_insert(j_tenv: Java, insert: Java) -> tuple[SpannerSink, Target, Java]:
    table = insert.getContextResolvedTable()
    name = table.getIdentifier().getObjectName()
    if insert.isOverwrite() or insert.getStaticPartitions():
        raise ConfigurationError(f"The Spanner table {name} takes no OVERWRITE and no PARTITION")
    sink, target = from_with_clause(_options(insert), dict(insert.getDynamicOptions()))

    j_schema = table.getResolvedSchema()
    if key := j_schema.getPrimaryKey().orElse(None):
        target = replace(target, key=tuple(key.getColumns()))
    else:
        target = replace(target, operation=Operation.INSERT)
    j_query, columns = _match_columns(j_tenv, insert, name)
    strategy = insert.getConflictStrategy().orElse(None) if has_conflict_strategies() else None
    if strategy and not key:
        raise ConfigurationError(f"ON CONFLICT needs a primary key on table {name}")
    return sink, *plan(j_tenv, j_query, columns, target, sink._read_schema(), strategy)


def _match_columns(j_tenv: Java, insert: Java, name: str) -> tuple[Java, list[tuple[str, Java]]]:
    """The query and the columns it fills. Those that a column list omits are not written."""
    j_schema = insert.getContextResolvedTable().getResolvedSchema()
    for column in j_schema.getColumns():
        if column.isPersisted() and not column.isPhysical():
            raise ConfigurationError(
                f"The Spanner table {name} cannot store the metadata column {column.getName()}"
            )
    row = j_schema.toPhysicalRowDataType()
    columns = list(zip(row.getLogicalType().getFieldNames(), row.getChildren(), strict=True))
    j_query = insert.getChild()
    given = list(j_query.getResolvedSchema().getColumnNames())
    if len(given) != len(columns):
        raise ConfigurationError(
            f"Table {name} has {len(columns)} columns ({', '.join(each for each, _ in columns)}), "
            f"but the query gives {len(given)} ({', '.join(given)})"
        )
    if not (listed := insert.getTargetColumns()):
        return j_query, columns

    # Flink has put the listed columns in the table's order, and NULL for the rest.
    declared = j_schema.getColumnNames()
    wanted = {declared[path[0]] for path in listed}
    kept = [index for index, (each, _) in enumerate(columns) if each in wanted]
    expression = flink().table.expressions.Expression
    selection = to_jarray(expression, [col(given[index])._j_expr for index in kept])
    j_table = j_tenv.createTable(j_query).select(selection)
    return j_table.getQueryOperation(), [columns[index] for index in kept]

"""Running a SQL script with the connector added, as Flink's SQL Client would run it."""

from pyflink.table import TableEnvironment, TableResult
from pyflink.util.java_utils import load_java_class

from spanner_sink.errors import ConfigurationError
from spanner_sink.flink.changelog import translate
from spanner_sink.flink.jar import connector_jar
from spanner_sink.flink.jvm import (
    DEDUPLICATE,
    Java,
    describe_program,
    flink,
    is_a,
    planning,
    raising_our_errors,
)
from spanner_sink.flink.launch import SeveralJobsResult
from spanner_sink.flink.script import split_script

_INSERTS = ("SinkModifyOperation", "CreateTableASOperation", "ReplaceTableAsOperation")


def execute_sql(t_env: TableEnvironment, sql: str) -> TableResult:
    """Like `t_env.execute_sql`, with Spanner tables, and for one statement or a whole script.

    A bounded INSERT ends before the next statement starts; unbounded ones run side by side.
    Returns the last statement's result, whose `wait()` waits for every job that is still running.
    """
    return Session(t_env).run_script(sql)


class Session:
    """What Flink's SQL Client adds to a table environment: SET, RESET and BEGIN STATEMENT SET."""

    def __init__(self, t_env: TableEnvironment) -> None:
        self._t_env = t_env
        self._statement_set: list[str] | None = None
        self._last: TableResult | None = None
        self.jobs: list[TableResult] = []
        """The results of the inserts."""
        describe_program()
        _add_connector(t_env)

    def show(self, result: TableResult) -> None:
        """Takes the result of each statement that is not an insert."""

    def wait(self, job: TableResult) -> None:
        """Waits for a bounded insert."""
        job.wait()

    def run_script(self, script: str) -> TableResult:
        statements = list(split_script(script))
        for statement in statements:
            try:
                with raising_our_errors():
                    self._run(statement.text, statement is not statements[-1])
            except Exception as error:
                error.add_note(f"In the {statement.keyword} statement at line {statement.line}.")
                raise
        if self._statement_set is not None:
            raise ConfigurationError("BEGIN STATEMENT SET has no END, so its inserts did not run")
        if self._last is None:
            raise ConfigurationError("The SQL holds no statement")
        if self.jobs in ([], [self._last]):
            return self._last
        return SeveralJobsResult(self._last, self.jobs)

    def _run(self, text: str, more: bool) -> None:
        operation = self._t_env._j_tenv.getParser().parse(text)[0]
        if self._statement_set is not None:
            if is_a(operation, "SinkModifyOperation"):
                self._statement_set.append(f"{text};\n")
            elif is_a(operation, "EndStatementSetOperation") and self._statement_set:
                inserts, self._statement_set = "".join(self._statement_set), None
                self._run(f"EXECUTE STATEMENT SET BEGIN {inserts} END", more)
            else:
                raise ConfigurationError("A statement set holds one or more INSERTs, then END")
        elif is_a(operation, "BeginStatementSetOperation"):
            self._statement_set = []
        elif is_a(operation, "StatementSetOperation"):
            self._insert(text, list(operation.getOperations()), more)
        elif any(is_a(operation, kind) for kind in _INSERTS):
            self._insert(text, [operation], more)
        elif _configure(self._t_env, operation):
            self._last = TableResult(flink().table.api.internal.TableResultImpl.TABLE_RESULT_OK)
        else:
            self._last = self._t_env.execute_sql(text)
            self.show(self._last)

    def _insert(self, text: str, inserts: list[Java], more: bool) -> None:
        waits = more and all(map(self._is_bounded, inserts))
        named = {"spanner-sink.on-conflict": " ".join(map(_table_with_on_conflict, inserts))}
        with planning(self._t_env._j_tenv, DEDUPLICATE | named):
            self._last = self._t_env.execute_sql(text)
        if self._last.get_job_client():
            self.jobs.append(self._last)
            if waits:
                self.wait(self._last)

    def _is_bounded(self, insert: Java) -> bool:
        """Plans the query alone, which costs no look at Spanner."""
        j_tenv = self._t_env._j_tenv
        source = load_java_class("org.apache.flink.streaming.api.transformations.WithBoundedness")
        self._t_env._before_execute()  # Loads the configured jars, which planning needs.
        j_rows = translate(j_tenv, j_tenv.createTable(insert.getChild()), (), None)
        return all(
            step.getBoundedness().name() == "BOUNDED"
            for step in j_rows.getTransitivePredecessors()
            if source.isInstance(step)
        )


def _table_with_on_conflict(insert: Java) -> str:
    """See SpannerTableSink.java. The clause is new in Flink 2.3."""
    if "getConflictStrategy" in dir(insert) and insert.getConflictStrategy().isPresent():
        return str(insert.getContextResolvedTable().getIdentifier().asSerializableString())
    return ""


def _add_connector(t_env: TableEnvironment) -> None:
    """Unless the user has added it, perhaps under another identifier."""
    loader = t_env._j_tenv.getPlanner().getFlinkContext().getClassLoader()
    if loader.getResource("spannersink/build.json") is None:
        path = connector_jar().as_posix().replace("'", "''")
        t_env.execute_sql(f"ADD JAR '{path}'")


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

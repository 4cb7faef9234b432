"""The functions that run on Flink's workers."""

import pickle
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np
import pandas as pd
import pyarrow.compute as pc
from pyflink.datastream import ProcessFunction
from pyflink.table.udf import ScalarFunction

from spanner_sink.flink.columns import assemble
from spanner_sink.flink.metrics import MetricsReporter
from spanner_sink.flink.packing import pack, unpack
from spanner_sink.flink.padding import BYTES_PER_ROW, unpadded
from spanner_sink.flink.target import Target
from spanner_sink.mutation import FailedMutation, Mutation
from spanner_sink.writer import SpannerWriter

Serializer = Callable[[Any], Mutation | Iterable[Mutation] | None]
FailureHandler = Callable[[FailedMutation], object]


@dataclass(frozen=True)
class Output:
    """How to make the writer, and where its refused records go."""

    new_writer: Callable[[FailureHandler | None], SpannerWriter]
    on_failure: FailureHandler | None
    emit_refused: bool


class WriteFunction(ScalarFunction):  # type: ignore[misc]
    """Writes a batch and returns once Spanner has it. The result holds the refused records."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._writer: SpannerWriter | None = None
        self._reporter: MetricsReporter | None = None
        self._refused: list[FailedMutation] = []

    def is_deterministic(self) -> bool:
        # Or else the planner may evaluate it more than once.
        return False

    def open(self, function_context: Any) -> None:
        with suppress(RuntimeError):  # python.metric.enabled is off.
            self._reporter = MetricsReporter(function_context.get_metric_group())

    def eval(self, *series: Any) -> Any:
        writer = self._writer or self._open_writer()
        self.write(writer, *series)
        writer.flush()
        if self._reporter:
            self._reporter.report(writer.metrics())
        result = np.full(len(series[-1]), None, dtype=object)
        if self._refused:
            result[0] = cloudpickle.dumps(self._refused)
            self._refused.clear()
        return pd.Series(result)

    def _open_writer(self) -> SpannerWriter:
        # Not in open(): an error raised there reaches Flink late, or as a lost connection.
        output = self._output
        handler = self._refused.append if output.emit_refused else output.on_failure
        self._writer = writer = output.new_writer(handler)
        writer.open()
        self.check(writer)
        return writer

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def check(self, writer: SpannerWriter) -> None:
        """Raise if the database cannot take what this function writes."""

    def write(self, writer: SpannerWriter, *series: Any) -> None:
        raise NotImplementedError


def unpack_refused(row: Any) -> list[FailedMutation]:
    return list(pickle.loads(row[0]))


class WriteColumns(WriteFunction):
    """Takes whether each row is blank; for a changelog, whether it stays; then the carriers."""

    def __init__(self, output: Output, target: Target) -> None:
        super().__init__(output)
        self._target = target

    def check(self, writer: SpannerWriter) -> None:
        self._target.check(writer.schema)

    def write(self, writer: SpannerWriter, *padded: Any) -> None:
        target, series = self._target, unpadded(*padded)
        data = assemble(target.fields, series[1:] if target.updating else series)
        deletes = None
        if target.updating and not series[0].all():
            deletes = ~series[0].to_numpy()
            dropped = deletes if target.ignore_deletes else self._halves_of_updates(data, deletes)
            if count := int(dropped.sum()):
                writer.skip(count)
                data, deletes = data.filter(~dropped), deletes[~dropped]
        writer.write_arrow(target.table, data, operation=target.operation, deletes=deletes)

    def _halves_of_updates(self, data: Any, deletes: Any) -> Any:
        """The deletes that the very next row undoes, in a plan that makes them out of updates."""
        halves = np.zeros(len(deletes), dtype=bool)
        if self._target.splits_updates:
            halves[:-1] = deletes[:-1] & ~deletes[1:]
            for name in self._target.key:
                same = pc.equal(data[name][:-1], data[name][1:])
                halves[:-1] &= same.fill_null(False).to_numpy()
        return halves


class Serialize(ProcessFunction):  # type: ignore[misc]
    """Runs the user's serializer. Whatever goes wrong in it is the record's failure."""

    def __init__(self, serializer: Serializer, *, keyed: bool) -> None:
        self._serializer = serializer
        self._keyed = keyed

    def process_element(self, value: Any, ctx: Any) -> Iterator[bytes]:
        # PyFlink carries a keyed stream as pairs of key and record.
        record = value[1] if self._keyed else value
        try:
            result = self._serializer(record)
            packed = pack((result,) if type(result) is Mutation else _several(result))
        except Exception as error:
            packed = cloudpickle.dumps(_failure(record, error))
        yield packed
        if len(packed) >= BYTES_PER_ROW:  # See padding.py.
            yield from repeat(b"", len(packed) // BYTES_PER_ROW)


def _several(result: Any) -> list[Mutation]:
    if result is None:
        return []
    several = isinstance(result, Iterable) and not isinstance(result, Mutation | Mapping | str)
    mutations = list(result) if several else [result]
    for each in mutations:
        if not isinstance(each, Mutation):
            raise _NotAMutationError(type(each).__name__)
    return mutations


class _NotAMutationError(TypeError):
    pass


def _failure(record: Any, error: Exception) -> FailedMutation:
    if isinstance(error, _NotAMutationError):
        reason = f"the serializer returned a {error}, not a Mutation"
    else:
        # The error's text may quote the record, so the log gets only its type and place.
        frames = traceback.extract_tb(error.__traceback__)
        frame = next((each for each in frames if each.filename != __file__), None)
        place = f" at {Path(frame.filename).name}:{frame.lineno}" if frame else ""
        reason = f"the serializer raised {type(error).__name__}{place}"
    return FailedMutation(
        mutation=None,
        status="INVALID_ARGUMENT",
        reason=reason,
        message=f"{type(error).__name__}: {error}",
        input=record,
    )


class WriteMutations(WriteFunction):
    """Takes the output of Serialize: for each record, its packed mutations or its failure."""

    def write(self, writer: SpannerWriter, *series: Any) -> None:
        write = writer.write
        for outcome in map(pickle.loads, filter(None, series[0].to_numpy())):
            if type(outcome) is not list:
                writer.refuse(outcome)
            elif not outcome:
                writer.skip()
            else:
                for header, values in outcome:
                    write(unpack(header, values))

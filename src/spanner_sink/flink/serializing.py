"""The two tasks of a serializer's sink: one makes mutations and routes them, and one writes them.

Records arrive in bulk, as PyFlink's serializers write them and its coders read them. Each batch
leaves as one pickle for every subtask that has a share of it.
"""

import pickle
import struct
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from spanner_sink.flink.changes import Failures, Run, Runs
from spanner_sink.flink.pipe import Kind
from spanner_sink.flink.routes import fixed_routes, route_of
from spanner_sink.flink.settings import SinkSettings
from spanner_sink.flink.task import Subtask, Task
from spanner_sink.flink.writing import Writing
from spanner_sink.mutation import FailedMutation, Mutation

Serializer = Callable[[Any], Mutation | Iterable[Mutation] | None]
_ROUTE, _LENGTH = struct.Struct(">H"), struct.Struct(">i")


@dataclass
class _Share:
    """What one subtask is to write."""

    runs: list[Run] = field(default_factory=list)
    routes: list[int] = field(default_factory=list)


class Serialize(Task):
    """Runs the user's serializer. Whatever goes wrong in it is the record's failure."""

    def __init__(
        self,
        settings: SinkSettings,
        serializer: Serializer,
        record_type: bytes,
        keyed: bool,
        subtask: Subtask,
    ) -> None:
        from pyflink.fn_execution import coders, flink_fn_execution_pb2

        record = coders.from_type_info_proto(
            flink_fn_execution_pb2.TypeInfo.FromString(record_type)
        )
        self._decode = coders.PrimitiveArrayCoder(record).get_impl().decode
        self._serializer, self._keyed, self._subtask = serializer, keyed, subtask
        with settings.connect() as client:
            self._fixed = fixed_routes(settings, client.schema(), keyed=keyed)

    def take(self, batch: bytes) -> None:
        made, failures = [], []
        serializer, route = self._serializer, self._subtask.subtask
        for record in self._decode(batch):
            if self._keyed:  # PyFlink carries a keyed stream as pairs of key and record.
                key, record = record
                route = route_of(pickle.dumps(key, 4))
            try:
                result = serializer(record)
                made.append(
                    (record, route, (result,) if type(result) is Mutation else _all(result))
                )
            except Exception as error:
                failures.append(_failure(record, error))
        try:
            shares = self._share_out(made)
        except Exception:
            made = [each for each in made if self._can_travel(each, failures)]
            shares = self._share_out(made)
        skipped = sum(not mutations for _, _, mutations in made)
        if failures or skipped:
            shares.append(
                _ROUTE.pack(self._subtask.subtask) + cloudpickle.dumps(([], [], failures, skipped))
            )
        for share in shares:
            self._subtask.pipe.send(Kind.OUTPUT, share)

    def _share_out(self, made: list[tuple[Any, int, Any]]) -> list[bytes]:
        shares: dict[int, _Share] = {}
        parallelism, fixed, fixed_route = self._subtask.parallelism, self._fixed, None
        head: Any = None
        for _, own_route, mutations in made:
            for mutation in mutations:
                if mutation[:3] != head:
                    head = mutation[:3]
                    fixed_route = fixed.get(mutation.table.lower())
                route = own_route if fixed_route is None else fixed_route
                share = shares.get(route % parallelism) or shares.setdefault(
                    route % parallelism, _Share()
                )
                if not share.runs or share.runs[-1][0] is not head:
                    share.runs.append((head, []))
                share.runs[-1][1].append(mutation[3])
                share.routes.append(route)
        return [
            _ROUTE.pack(subtask) + pickle.dumps((share.runs, share.routes, [], 0), 5)
            for subtask, share in shares.items()
        ]

    def _can_travel(self, made: tuple[Any, int, Any], failures: list[FailedMutation]) -> bool:
        try:
            self._share_out([made])
        except Exception as error:
            failures.append(_failure(made[0], error))
            return False
        return True


class _NotAMutationError(TypeError):
    pass


def _all(result: Any) -> list[Mutation]:
    if result is None:
        return []
    several = isinstance(result, Iterable) and not isinstance(result, Mutation | Mapping | str)
    mutations = list(result) if several else [result]
    for each in mutations:
        if not isinstance(each, Mutation):
            raise _NotAMutationError(type(each).__name__)
    return mutations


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


class WriteMutations(Writing):
    def take(self, batch: bytes) -> None:
        at = _LENGTH.size  # The count, and then each share after its length.
        while at < len(batch):
            start = at + _LENGTH.size
            at = start + _LENGTH.unpack_from(batch, at)[0]
            runs, routes, failures, skipped = pickle.loads(batch[start + _ROUTE.size : at])
            self.delivery.write(Runs(runs), np.array(routes, np.uint16))
            self.writer.skip(skipped)
            if failures:
                self.delivery.write(Failures(failures), np.zeros(len(failures), np.uint16))

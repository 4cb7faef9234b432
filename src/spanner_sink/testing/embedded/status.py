"""The one exception with which the stand-in answers a call."""

from collections.abc import Sequence
from typing import TypeAlias

import grpc
from google.rpc import error_details_pb2, status_pb2

Code: TypeAlias = grpc.StatusCode


class Refusal(Exception):
    def __init__(self, code: Code, message: str, trailers: Sequence[tuple[str, bytes]] = ()):
        # gRPC drops a status that outgrows its metadata limit, and messages quote values.
        super().__init__(message if len(message) < 800 else f"{message[:500]}...{message[-200:]}")
        self.code = code
        self.trailers = tuple(trailers)

    def proto(self) -> status_pb2.Status:
        return status_pb2.Status(code=self.code.value[0], message=str(self))

    def copy(self) -> "Refusal":
        """For keeping and raising again: a raised exception holds on to its frames."""
        return Refusal(self.code, str(self), self.trailers)


def invalid(message: str) -> Refusal:
    return Refusal(Code.INVALID_ARGUMENT, message)


def precondition(message: str) -> Refusal:
    return Refusal(Code.FAILED_PRECONDITION, message)


def not_found(message: str) -> Refusal:
    return Refusal(Code.NOT_FOUND, message)


def lacks(feature: str) -> Refusal:
    return Refusal(
        Code.UNIMPLEMENTED, f"The embedded engine does not support {feature}; try the emulator"
    )


def missing_resource(type_name: str, name: str) -> Refusal:
    info = error_details_pb2.ResourceInfo(
        resource_type=f"type.googleapis.com/{type_name}", resource_name=name
    )
    return Refusal(
        Code.NOT_FOUND,
        f"{type_name.rpartition('.')[2]} not found: {name}",
        [("google.rpc.resourceinfo-bin", info.SerializeToString())],
    )


def injected(status: str | Code, message: str = "", retry_after: float | None = None) -> Refusal:
    codes = grpc.StatusCode.__members__
    code = codes.get(status) if isinstance(status, str) else status
    if code is None or code == Code.OK:
        raise ValueError(f"status is {status!r}, not one of {', '.join(list(codes)[1:])}")
    trailers = []
    if retry_after is not None:
        hint = error_details_pb2.RetryInfo()
        hint.retry_delay.FromNanoseconds(round(retry_after * 1e9))
        trailers.append(("google.rpc.retryinfo-bin", hint.SerializeToString()))
    return Refusal(code, message or f"Injected {code.name}", trailers)

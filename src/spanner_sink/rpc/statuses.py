"""What each failure means for the writer. All the classifying is done here."""

import re
from collections.abc import Mapping

from google.rpc import code_pb2, error_details_pb2, status_pb2

from spanner_sink.core.outcomes import Cause, Remedy, Status

_REMEDIES = {
    "UNAVAILABLE": Remedy.BACK_OFF,
    "DEADLINE_EXCEEDED": Remedy.BACK_OFF,
    "RESOURCE_EXHAUSTED": Remedy.BACK_OFF,
    "CANCELLED": Remedy.BACK_OFF,
    "UNKNOWN": Remedy.BACK_OFF,
    "ABORTED": Remedy.YIELD,
    "ALREADY_EXISTS": Remedy.SPLIT,
    "FAILED_PRECONDITION": Remedy.SPLIT,
    "INVALID_ARGUMENT": Remedy.SPLIT,
    "NOT_FOUND": Remedy.SPLIT,
    "OUT_OF_RANGE": Remedy.SPLIT,
}
# Messages that overrule their code. Those that may quote a row are matched from their start.
_EXCEPTIONS = [
    (code, re.compile(pattern, re.IGNORECASE), remedy)
    for code, pattern, remedy in [
        ("NOT_FOUND", r"^session( \S+)? (was )?not found", Remedy.START_OVER),
        # Older emulators end a session's transaction when its next one starts.
        ("NOT_FOUND", r"^transaction( \S+)? (was )?not found", Remedy.YIELD),
        ("NOT_FOUND", r"^(database|instance|project) not found", Remedy.STOP),
        (
            "FAILED_PRECONDITION",
            r"^(this |invalid |cannot (commit|use) (a )?)?transaction\b",
            Remedy.YIELD,
        ),
        ("UNKNOWN", r"^transaction outcome unknown", Remedy.START_OVER),
        ("RESOURCE_EXHAUSTED", r"message larger than max", Remedy.SPLIT),
        ("UNIMPLEMENTED", r"for delete ranges", Remedy.SPLIT),
        (
            "INTERNAL",
            r"RST_STREAM|unexpected EOS on DATA frame|HTTP/2 error code: INTERNAL_ERROR"
            r"|Connection closed with unknown cause|Authentication backend internal server error",
            Remedy.BACK_OFF,
        ),
    ]
]
_RESOURCES = {"Session": Remedy.START_OVER, "Database": Remedy.STOP, "Instance": Remedy.STOP}
# Knowing the cause of a refusal only spares the calls that would rule out the database.
_CAUSES = [
    (re.compile(pattern, re.IGNORECASE), cause)
    for pattern, cause in [
        (r"NOT_FOUND: (table|column) not found", Cause.MISSING_NAME),
        (r"FAILED_PRECONDITION: foreign key", Cause.FOREIGN_KEY),
        (r"ALREADY_EXISTS|OUT_OF_RANGE", Cause.ROW),
        (r"(NOT_FOUND|FAILED_PRECONDITION): .*(foreign key|\brow\b|parent table)", Cause.ROW),
    ]
]


def classify(code: str, message: str, details: Mapping[str, bytes] | None = None) -> Status:
    """`details` are the binary trailers, such as google.rpc.retryinfo-bin."""
    details = details or {}
    remedy = _REMEDIES.get(code, Remedy.STOP)
    for special_code, pattern, special in _EXCEPTIONS:
        if code == special_code and pattern.search(message):
            remedy = special
    if code == "NOT_FOUND" and (data := details.get("google.rpc.resourceinfo-bin")):
        resource = error_details_pb2.ResourceInfo.FromString(data).resource_type
        remedy = _RESOURCES.get(resource.rpartition(".")[2], remedy)
    hint = error_details_pb2.RetryInfo.FromString(details.get("google.rpc.retryinfo-bin", b""))
    causes = (cause for pattern, cause in _CAUSES if pattern.match(f"{code}: {message}"))
    delay = hint.retry_delay.ToNanoseconds() / 1e9
    return Status(code, message, remedy, delay, next(causes, Cause.UNKNOWN))


def classify_group(status: status_pb2.Status) -> Status:
    details = {f"{each.TypeName().lower()}-bin": each.value for each in status.details}
    return classify(code_pb2.Code.Name(status.code), status.message, details)

"""What each failure means for the writer. All the classifying is done here."""

import re
from collections.abc import Mapping

from google.rpc import code_pb2, error_details_pb2, status_pb2

from spanner_sink.scheduling.request import Remedy, Status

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
ROW_CODES = ("ALREADY_EXISTS", "OUT_OF_RANGE")
"""Any other code may also mean that the database has changed."""
_RESOURCES = {"Session": Remedy.START_OVER, "Database": Remedy.STOP, "Instance": Remedy.STOP}
_MISSING_NAME = re.compile(r"(table|column) not found", re.IGNORECASE)

_ABOUT_A_ROW = re.compile(r"foreign key|\brow\b|parent table", re.IGNORECASE)

_REASONS = {
    "ALREADY_EXISTS": "a row with that key or unique value exists",
    "NOT_FOUND": "the row or its parent does not exist",
    "OUT_OF_RANGE": "a CHECK constraint or a range is violated",
    "RESOURCE_EXHAUSTED": "too large to send",
}
FOREIGN_KEY_VIOLATED = "a foreign key is violated"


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
    return Status(code, message, remedy, hint.retry_delay.ToNanoseconds() / 1e9)


def classify_group(status: status_pb2.Status) -> Status:
    details = {f"{each.TypeName().lower()}-bin": each.value for each in status.details}
    return classify(code_pb2.Code.Name(status.code), status.message, details)


def names_missing_object(status: Status) -> bool:
    return status.code == "NOT_FOUND" and bool(_MISSING_NAME.match(status.message))


def blames_a_row(status: Status) -> bool:
    """Whether the refusal cannot be one that any row would get."""
    return status.code in ROW_CODES or bool(_ABOUT_A_ROW.search(status.message))


def reason(status: Status) -> str:
    """A refusal's cause in words that quote no value."""
    if status.code == "FAILED_PRECONDITION" and status.message.lower().startswith("foreign key"):
        return FOREIGN_KEY_VIOLATED
    return _REASONS.get(status.code, "Spanner will not store it")

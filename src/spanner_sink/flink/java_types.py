"""From Flink's Java types to the families of columns.py."""

from spanner_sink.errors import ConfigurationError
from spanner_sink.flink.columns import Family, Field
from spanner_sink.flink.jvm import Java, flink

_FAMILIES = {
    root: family
    for family, roots in {
        Family.BOOLEAN: "BOOLEAN",
        Family.INT: "TINYINT SMALLINT INTEGER",
        Family.BIGINT: "BIGINT",
        Family.FLOAT: "FLOAT",
        Family.DOUBLE: "DOUBLE",
        Family.DECIMAL: "DECIMAL",
        Family.STRING: "CHAR VARCHAR",
        Family.BYTES: "BINARY VARBINARY",
        Family.DATE: "DATE",
        Family.TIME: "TIME_WITHOUT_TIME_ZONE",
        Family.TIMESTAMP: "TIMESTAMP_WITHOUT_TIME_ZONE TIMESTAMP_WITH_LOCAL_TIME_ZONE",
        Family.DOCUMENT: "ROW MAP MULTISET ARRAY STRUCTURED_TYPE VARIANT",
        Family.NULL: "NULL",
    }.items()
    for root in roots.split()
}


def describe(name: str, data_type: Java) -> tuple[Field, Java]:
    """The column's family, and the type under which the sink reads it.

    That type has the same layout in memory as the column's own, so nothing is converted. An
    instant read as a TIMESTAMP is its time in UTC, which puts every time zone out of play.
    """
    types = flink().table.api.DataTypes
    if data_type.getLogicalType().getTypeRoot().name() == "ARRAY":
        family, element = _describe_scalar(name, data_type.getElementDataType())
        if family is not Family.DOCUMENT:
            return Field(name, family, array=True), types.ARRAY(element)
    family, relabelled = _describe_scalar(name, data_type)
    return Field(name, family), relabelled


def _describe_scalar(name: str, data_type: Java) -> tuple[Family, Java]:
    types = flink().table.api.DataTypes
    logical = data_type.getLogicalType()
    root = logical.getTypeRoot().name()
    if root == "RAW" and logical.getOriginatingClass().getName() == "java.math.BigDecimal":
        return Family.BIG_DECIMAL, data_type.nullable()
    match family := _FAMILIES.get(root):
        case None:
            raise ConfigurationError(
                f"Column {name!r} is {logical.asSummaryString()}, which Spanner cannot store: "
                "cast it"
            )
        case Family.TIMESTAMP:
            # Flink stores up to 3 digits in one layout and more in another.
            precision = logical.getPrecision()
            return (
                Family.NANO_TIMESTAMP if precision > 6 else family,
                types.TIMESTAMP(3 if precision <= 3 else 6 if precision <= 6 else 9),
            )
        case Family.DOCUMENT:
            _check_document(name, logical)
        case Family.DATE | Family.TIME | Family.NULL:
            return family, types.INT()
        case Family.STRING:
            return family, types.STRING()
        case Family.BYTES:
            return family, types.BYTES()
    return family, data_type.nullable()


def _check_document(name: str, logical: Java) -> None:
    """Flink finds what its JSON_STRING cannot take only when it generates the code."""
    root, parts = logical.getTypeRoot().name(), list(logical.getChildren())
    if _FAMILIES.get(root) in (None, Family.DATE, Family.TIME):
        problem = f"holds {logical.asSummaryString()}"
    elif root in ("MAP", "MULTISET") and "CHAR" not in parts[0].getTypeRoot().name():
        problem = f"has keys of {parts[0].asSummaryString()}"
    else:
        for part in parts:
            _check_document(name, part)
        return
    raise ConfigurationError(
        f"Column {name!r} {problem}, which Flink cannot turn into JSON: cast that to STRING"
    )

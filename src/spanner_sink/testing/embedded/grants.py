"""The DDL statements about database roles."""

from collections.abc import Callable

from spanner_sink.testing.embedded.cursor import Cursor
from spanner_sink.testing.embedded.status import not_found, precondition

_PRIVILEGES = ("SELECT", "INSERT", "UPDATE", "DELETE")
_OTHER_PRIVILEGES = ("EXECUTE", "USAGE")
_OTHER_OBJECTS = ("VIEW", "CHANGE STREAM", "SEQUENCE", "MODEL")


def change_roles(ddl: Cursor) -> bool:
    """Applies the statement, if it is about roles."""
    roles = ddl.schema.roles
    verb = ddl.accept("CREATE ROLE", "DROP ROLE", "GRANT", "REVOKE")
    if verb == "CREATE ROLE":
        if (name := ddl.name().lower()) in roles.names:
            raise precondition(f"Duplicate name in schema: {name}")
        roles.names.add(name)
    elif verb == "DROP ROLE":
        roles.names.remove(_role(ddl))
    elif verb and not any(map(ddl.sees, _OTHER_PRIVILEGES)):
        _grant(ddl, set.update if verb == "GRANT" else set.difference_update)
    return verb is not None


def _grant(ddl: Cursor, change: Callable[[set[str], list[str]], None]) -> None:
    roles = ddl.schema.roles
    if not any(map(ddl.sees, _PRIVILEGES)):
        ddl.accept("ROLE")
        parents = _series(ddl, _role)
        for role in _grantees(ddl):
            change(roles.member_of[role], parents)
        return
    privileges = _series(ddl, _privilege)
    ddl.expect("ON")
    if ddl.accept(*_OTHER_OBJECTS):
        return
    if ddl.accept("ALL TABLES IN SCHEMA"):
        wanted = {"" if n.lower() in ("default", "public") else n.lower() for n in _names(ddl)}
        names = [name for name in ddl.schema.tables if name.rpartition(".")[0] in wanted]
    else:
        ddl.accept("TABLE")
        names = _names(ddl)
    # PostgreSQL grants on a view as on a table, and views are not kept.
    tables = [table.name.lower() for name in names if (table := ddl.schema.find(name))]
    for role in _grantees(ddl):
        for name in tables:
            change(roles.granted[role, name], privileges)


def _series(ddl: Cursor, item: Callable[[Cursor], str]) -> list[str]:
    items = [item(ddl)]
    while ddl.accept(","):
        items.append(item(ddl))
    return items


def _names(ddl: Cursor) -> list[str]:
    return _series(ddl, Cursor.path)


def _privilege(ddl: Cursor) -> str:
    privilege = ddl.expect(*_PRIVILEGES)
    if ddl.sees("("):
        ddl.listed(ddl.name)
    return privilege


def _role(ddl: Cursor) -> str:
    if (name := ddl.name().lower()) not in ddl.schema.roles.names:
        raise not_found(f"Role not found: {name}")
    return name


def _grantees(ddl: Cursor) -> list[str]:
    ddl.expect("TO", "FROM")
    ddl.accept("ROLE")
    return _series(ddl, _role)

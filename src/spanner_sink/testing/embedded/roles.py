"""Database roles and their privileges. A privilege on a column counts for its whole table."""

from collections import defaultdict
from dataclasses import dataclass, field

from spanner_sink.testing.embedded.status import Code, Refusal

INFO_READER = "spanner_info_reader"
NEEDED = {
    "read": {"SELECT"},
    "insert": {"INSERT"},
    "update": {"UPDATE"},
    "insert_or_update": {"INSERT", "UPDATE"},
    "replace": {"INSERT", "DELETE"},
    "delete": {"DELETE"},
}


@dataclass
class Roles:
    """Names are in lower case. A session with no role, "", may do anything."""

    names: set[str] = field(default_factory=lambda: {"public", INFO_READER, "spanner_sys_reader"})
    member_of: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    granted: defaultdict[tuple[str, str], set[str]] = field(
        default_factory=lambda: defaultdict(set)
    )
    """Privileges by role and table."""

    def check_exists(self, role: str) -> None:
        if role and role.lower() not in self.names:
            raise Refusal(Code.PERMISSION_DENIED, f"Role not found: {role}.")

    def check(self, role: str, operation: str, table: str) -> None:
        if role and not NEEDED[operation] <= self._privileges(role, table):
            raise Refusal(
                Code.PERMISSION_DENIED,
                f"Role {role} does not have required privileges on table {table}.",
            )

    def sees(self, role: str, table: str) -> bool:
        """Whether INFORMATION_SCHEMA lists the table for this role."""
        return not role or INFO_READER in self._held(role) or bool(self._privileges(role, table))

    def _held(self, role: str) -> list[str]:
        held = [role.lower(), "public"]
        for each in held:
            held += self.member_of[each].difference(held)
        return held

    def _privileges(self, role: str, table: str) -> set[str]:
        return set().union(*(self.granted[each, table.lower()] for each in self._held(role)))

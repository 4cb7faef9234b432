"""Our few fields of Spanner's messages are Google's own."""

import pytest
from google.cloud.spanner_admin_database_v1 import types as admin
from google.cloud.spanner_v1 import types
from google.iam.v1 import iam_policy_pb2
from google.longrunning import operations_pb2

from spanner_sink.rpc import messages


def descriptors():
    roots = [getattr(module, name) for module in (types, admin) for name in module.__all__]
    found = [each.pb().DESCRIPTOR for each in roots if hasattr(each, "pb")]
    for module in (operations_pb2, iam_policy_pb2):
        found += module.DESCRIPTOR.message_types_by_name.values()
    found += [nested for each in found for nested in each.nested_types]
    return found


@pytest.mark.parametrize("name", messages.MESSAGES)
def test_names_numbers_and_wire_types(name):
    def agrees(ours, theirs):
        stands_for = {ours.TYPE_BYTES: ours.TYPE_MESSAGE, ours.TYPE_INT32: ours.TYPE_ENUM}
        alike = theirs.type in (ours.type, stands_for.get(ours.type))
        return alike and ours.number == theirs.number

    fields = messages.make(name).DESCRIPTOR.fields
    assert any(
        all(
            f.name in each.fields_by_name and agrees(f, each.fields_by_name[f.name]) for f in fields
        )
        for each in descriptors()
        if each.name == name
    )

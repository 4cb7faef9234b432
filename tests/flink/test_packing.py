"""A mutation crosses from the serializer to the writer unchanged."""

import pickle

from hypothesis import given, settings
from hypothesis import strategies as st

from spanner_sink import Mutation
from spanner_sink.flink.packing import pack, unpack

VALUES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.text(),
    st.binary(),
    st.decimals(allow_nan=False),
    st.dates(),
    st.datetimes(timezones=st.none() | st.timezones()),
    st.uuids(),
    st.lists(st.decimals(allow_nan=False), max_size=2),
)
MUTATIONS = st.one_of(
    st.builds(Mutation.update, st.text(), st.dictionaries(st.text(), VALUES, max_size=5)),
    st.builds(Mutation.delete, st.just("T"), st.tuples(VALUES, VALUES)),
    st.builds(Mutation.delete_range, st.just("T"), st.tuples(VALUES)),
)


def spelled(mutation):
    # As text, because two datetimes in a repeated hour compare unequal across zones.
    values = [(type(value), str(value)) for value in mutation.values]
    return type(mutation), *mutation[:3], type(mutation.values), values


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(MUTATIONS, max_size=3))
def test_round_trip(mutations):
    unpacked = [unpack(*pair) for pair in pickle.loads(pack(mutations))]
    assert list(map(spelled, unpacked)) == list(map(spelled, mutations))

"""Raw RPCs, for tests that must not go through the writer."""

import grpc

from spanner_sink.testing.client import CHANNEL_OPTIONS, Client, decode_rows, over
from spanner_sink.testing.protos import pb


def as_list(values):
    """A ListValue. Whole numbers travel as text, and everything else as given."""

    def plain(value):
        if isinstance(value, list):
            return [plain(element) for element in value]
        return str(value) if type(value) is int else value

    message = pb.ListValue()
    message.extend(plain(list(values)))
    return message


def write(operation, table, /, **row):
    body = {"table": table, "columns": list(row), "values": [as_list(row.values())]}
    return pb.Mutation(**{operation: body})


def insert(table, /, **row):
    return write("insert", table, **row)


def update(table, /, **row):
    return write("update", table, **row)


def upsert(table, /, **row):
    return write("insert_or_update", table, **row)


def replace(table, /, **row):
    return write("replace", table, **row)


def key_set(*keys, **ends):
    """Whole keys, and a range if given as, say, `start_closed=[1], end_open=[5]`."""
    ranges = [{side: as_list(key) for side, key in ends.items()}] if ends else []
    return pb.KeySet(keys=[as_list(key) for key in keys], ranges=ranges)


def delete(table, /, *keys, **ends):
    return pb.Mutation(delete={"table": table, "key_set": key_set(*keys, **ends)})


def delete_all(table):
    return pb.Mutation(delete={"table": table, "key_set": {"all_": True}})


class Wire:
    """One multiplexed session, used as a writer uses it."""

    def __init__(self, channel, database):
        self.channel = channel
        self.client = Client(over(channel), database)
        self.session = self.client.new_session()

    @classmethod
    def to(cls, local):
        return cls(grpc.insecure_channel(local.endpoint, CHANNEL_OPTIONS), local.database)

    def call(self, method, **fields):
        return self.client.call(method, session=self.session, **fields)

    def prepare(self, *mutations, key=None):
        """Begins a transaction, and returns the fields of its Commit."""
        key = key or mutations[0]
        begun = self.call("BeginTransaction", options={"read_write": {}}, mutation_key=key)
        token = begun.precommit_token if begun.HasField("precommit_token") else None
        return {"transaction_id": begun.id, "precommit_token": token, "mutations": mutations}

    def finish(self, fields):
        reply = self.call("Commit", **fields)
        if reply.HasField("precommit_token"):
            again = {"precommit_token": reply.precommit_token, "mutations": ()}
            reply = self.call("Commit", **fields | again)
        return reply

    def commit(self, *mutations, **fields):
        """A single-use commit, so that no refusal comes from BeginTransaction."""
        single_use = {"read_write": {}}
        return self.call("Commit", single_use_transaction=single_use, mutations=mutations, **fields)

    def batch_write(self, *groups):
        return self.call("BatchWrite", mutation_groups=[{"mutations": group} for group in groups])

    def read(self, table, columns, keys=None, **fields):
        keys = {"all_": True} if keys is None else keys
        request = {"table": table, "columns": columns.split(), "key_set": keys}
        return decode_rows(self.call("StreamingRead", **request, **fields))


def status_of(function, *arguments, **keywords):
    """The name of the status with which a call ends, and its message."""
    try:
        function(*arguments, **keywords)
    except grpc.RpcError as error:
        return error.code().name, error.details()
    return "OK", ""

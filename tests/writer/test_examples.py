"""The examples of a web service and of a queue consumer do what they say."""

import pytest
from fastapi.testclient import TestClient

from examples import consumer, web_service
from spanner_sink import RpcError
from tests.helpers import connect


def test_the_endpoint_answers_once_both_entries_are_stored(local_spanner, monkeypatch):
    local = local_spanner(web_service.DDL)
    monkeypatch.setenv("DATABASE", local.database)
    monkeypatch.setenv("SPANNER_EMULATOR_HOST", local.endpoint)
    with connect(local) as writer:
        writer.write_rows("Accounts", ["Id"], [(1,), (2,)])
    with TestClient(web_service.app) as client:

        def post(name, payee):
            transfer = {"id": name, "payer": 1, "payee": payee, "cents": 5}
            return client.post("/transfers", json=transfer).status_code

        assert [post("a", 404), post("b", 2), post("b", 2)] == [422, 201, 409]
        assert local.rows("Entries") == [(1, "b", -5), (2, "b", 5)]


class Queue:
    def __init__(self, local, on_poll):
        self.local, self.on_poll, self.polls, self.committed = local, on_poll, 0, []

    def poll(self):
        self.on_poll(self)
        offsets, self.polls = range(10 * self.polls, 10 * self.polls + 10), self.polls + 1
        return [(offset, {"Id": offset}) for offset in offsets] if self.polls <= 30 else None

    def commit(self, offset):
        assert self.local.query(f"SELECT COUNT(*) FROM Events WHERE Id < {offset}") == [(offset,)]
        self.committed.append(offset)


def test_the_consumer_polls_on_while_its_rows_are_unconfirmed(embedded):
    local = embedded(consumer.DDL)
    local.faults.next("Commit", times=99).hold()

    def on_poll(queue):
        if queue.polls == 20:
            assert queue.committed == []
            local.faults.clear()

    queue = Queue(local, on_poll)
    with connect(local) as writer:
        consumer.consume(queue, writer)
    assert queue.committed == list(range(10, 301, 10))


def test_it_commits_no_offset_whose_rows_failed(embedded):
    local = embedded(consumer.DDL)
    local.faults.outage("PERMISSION_DENIED", method="Commit")
    queue = Queue(local, lambda _: None)
    with pytest.raises(RpcError), connect(local) as writer:
        consumer.consume(queue, writer)
    assert queue.committed == []

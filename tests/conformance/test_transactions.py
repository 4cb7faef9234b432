"""The commit protocol on which the writer's fence rests."""

import grpc
import pytest
from google.rpc.error_details_pb2 import ResourceInfo

from tests.testing.wire import insert, status_of, update

ROW = insert("conf_owner", id=1, name="first")


def test_resent_commit_gets_the_first_outcome_and_is_not_applied_again(server):
    commit = server.wire.prepare(ROW)
    first = server.wire.finish(commit)
    again = server.wire.finish(commit)
    assert again.commit_timestamp == first.commit_timestamp


def test_late_copy_of_a_commit_does_not_overwrite(server):
    server.wire.commit(ROW)
    old = update("conf_owner", id=1, name="old")
    commit = server.wire.prepare(old)
    server.wire.finish(commit)
    server.wire.commit(update("conf_owner", id=1, name="new"))
    status_of(server.wire.finish, commit)
    assert server.wire.read("conf_owner", "name") == [("new",)]


def test_resent_commit_that_was_refused_is_refused_again(server):
    server.wire.commit(ROW)
    commit = server.wire.prepare(ROW)
    assert [status_of(server.wire.finish, commit)[0] for _ in range(2)] == ["ALREADY_EXISTS"] * 2


def test_commit_and_rollback_exclude_each_other(server):
    def roll_back(commit):
        return status_of(server.wire.call, "Rollback", transaction_id=commit["transaction_id"])[0]

    commit = server.wire.prepare(ROW)
    assert roll_back(commit) == "OK"
    assert status_of(server.wire.finish, commit)[0] == "FAILED_PRECONDITION"
    commit = server.wire.prepare(ROW)
    server.wire.finish(commit)
    assert roll_back(commit) == "FAILED_PRECONDITION"


def test_lost_session_is_named_in_the_trailer(server):
    client = server.wire.client
    session = client.new_session(multiplexed=False)
    client.call("DeleteSession", name=session)
    with pytest.raises(grpc.RpcError) as caught:
        client.call("BeginTransaction", session=session, options={"read_write": {}})
    assert caught.value.code() == grpc.StatusCode.NOT_FOUND
    assert "Session not found" in caught.value.details()
    trailer = dict(caught.value.trailing_metadata())["google.rpc.resourceinfo-bin"]
    assert ResourceInfo.FromString(trailer).resource_type.endswith("google.spanner.v1.Session")


def test_missing_database(server):
    status, message = status_of(
        server.wire.client.call, "CreateSession", database=server.database + "x", session={}
    )
    assert status == "NOT_FOUND"
    assert "Database not found" in message


def test_googles_client_writes_in_each_of_its_ways(server):
    with server.google.batch() as batch:
        batch.insert("conf_owner", ["id", "name"], [(1, "batch")])
    server.google.run_in_transaction(
        lambda transaction: transaction.insert("conf_owner", ["id", "name"], [(2, "transaction")])
    )
    assert server.rows("conf_owner", "name") == [("batch",), ("transaction",)]
    with server.google.snapshot(multi_use=True) as snapshot:
        for _ in range(2):
            assert list(snapshot.execute_sql("SELECT COUNT(*) FROM conf_owner")) == [[2]]


def test_googles_client_writes_mutation_groups(server):
    server.needs_batch_write()
    with server.google.mutation_groups() as groups:
        groups.group().insert("conf_owner", ["id"], [(1,), (2,)])
        assert [reply.status.code for reply in groups.batch_write()] == [0]
    assert server.rows("conf_owner", "id") == [(1,), (2,)]

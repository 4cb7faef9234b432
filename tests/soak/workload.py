"""The soak's mutations, and the process that writes them, measured apart from the server."""

import json
import os
import random
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from spanner_sink import Mutation, SpannerWriter, SpannerWriterOptions

DDL = """
CREATE TABLE Accounts (Id INT64 NOT NULL, Version INT64, Note STRING(MAX)) PRIMARY KEY (Id);
CREATE TABLE Items (Id INT64 NOT NULL, Slot INT64 NOT NULL, Version INT64) PRIMARY KEY (Id, Slot),
    INTERLEAVE IN PARENT Accounts ON DELETE CASCADE;
CREATE TABLE Log (Version INT64 NOT NULL) PRIMARY KEY (Version);
CREATE TABLE Pairs (Id INT64, Side INT64, CHECK (Side < 2)) PRIMARY KEY (Id, Side);
"""
ACCOUNTS = 20_000
PAIR_EVERY, BAD_PAIR_EVERY = 500, 20_000


def mutations(count, accounts):
    """Yields (mutation, whether it is bad), keeping in `accounts` what each should leave behind.

    Every value is the mutation's own number, so any loss or reordering shows in the end state.
    """
    rng = random.Random(0)
    for version in range(count):
        key, draw = int(ACCOUNTS * rng.random() ** 3), rng.random()
        row = {"Id": key, "Version": version, "Note": f"note {version}"}
        if version % 20 == 0:
            yield Mutation.insert("Log", {"Version": version}), False
        elif draw < 0.00002:
            yield Mutation.update("Accounts", row | {"Id": -1}), True
        elif draw < 0.00004:
            yield Mutation.insert("Accounts", row | {"Version": 0.5}), True
        elif key not in accounts:
            accounts[key] = [version, {}]
            yield Mutation.insert("Accounts", row), False
        elif draw < 0.02:
            del accounts[key]
            yield Mutation.delete("Accounts", key), False
        elif draw < 0.03:
            accounts[key] = [version, {}]
            yield Mutation.replace("Accounts", row), False
        elif draw < 0.5:
            accounts[key][0] = version
            write = Mutation.update if draw < 0.2 else Mutation.insert_or_update
            yield write("Accounts", row), False
        elif draw < 0.9:
            accounts[key][1][version % 4] = version
            item = {"Id": key, "Slot": version % 4, "Version": version}
            yield Mutation.insert_or_update("Items", item), False
        else:
            accounts[key][1].pop(version % 4, None)
            yield Mutation.delete("Items", (key, version % 4)), False


def pair(number):
    """A group. Now and then its second member is bad, so that the first must not be written."""
    sides = 0, 1 if number % BAD_PAIR_EVERY else 2
    return [Mutation.insert_or_update("Pairs", {"Id": number, "Side": side}) for side in sides]


def main(database, endpoint, count):
    samples, blamed, answers = [], [], Counter()

    def on_failure(failure):
        if not failure.possible_replay:
            blamed.append(failure.position)

    options = SpannerWriterOptions(
        recovery_initial_backoff=0.05, recovery_max_backoff=0.5, recovery_max_attempts=100
    )
    connection = {"emulator_endpoint": endpoint, "options": options, "on_failure": on_failure}
    with SpannerWriter(database, **connection) as writer:
        for number, (mutation, _) in enumerate(mutations(count, {})):
            writer.write(mutation, position=number)
            if number % PAIR_EVERY == 0:
                future = writer.submit(*pair(number))
                future.add_done_callback(lambda done: answers.update([not done.exception()]))
            if number % (count // 50) == 0:
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                megabytes = pages * os.sysconf("SC_PAGE_SIZE") >> 20
                samples.append((megabytes, len(os.listdir("/proc/self/task"))))
    report = {"samples": samples, "blamed": blamed, "pairs": [answers[True], answers[False]]}
    json.dump(report | asdict(writer.metrics()), sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))

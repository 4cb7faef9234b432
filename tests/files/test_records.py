"""Text is cut into the records, fields and lines that Python's own csv module finds."""

import csv
import io
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanner_sink.files.formats.csv import read
from spanner_sink.files.settings import InputError, Settings, Style
from spanner_sink.files.text import records
from spanner_sink.files.text.quoting import Dialect
from spanner_sink.schema import Column, ColumnType, Kind, Table
from tests.files.support import quick, target_for

TEXT = ColumnType(Kind.STRING)
TABLE = Table("T", (Column("A", TEXT), Column("B", TEXT)), key=("A",))
awkward = st.text('x ,"\n\r\0é\ufeff', max_size=30)


def cut(data, block_bytes, dialect):
    with mock.patch.object(records, "BLOCK_BYTES", block_bytes):
        text = records.Text(io.BytesIO(data), "t", Settings())
        return list(text.blocks(0, dialect.find_quoted))


@quick
@given(st.text('x ,"\n\r', max_size=40), st.integers(1, 50), st.booleans())
def test_records_start_on_the_lines_that_the_csv_module_says(text, block_bytes, padded):
    text = f"x{text}x\nend\n".replace("\n ", "\nx").replace("\r ", "\rx")
    reader = csv.reader(io.StringIO(text, newline=""), skipinitialspace=padded)
    ends, rows = zip(*((reader.line_num, row) for row in reader), strict=True)
    if rows[-1] != ["end"]:
        with pytest.raises(InputError, match="never closed"):
            cut(text.encode(), block_bytes, Dialect(",", padded=padded))
        return
    blocks = cut(text.encode(), block_bytes, Dialect(",", padded=padded))
    assert [line for block in blocks for line in block.lines] == [n + 1 for n in (0, *ends[:-1])]
    assert b"".join(block.data for block in blocks) == text.encode()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("records") / "t.csv"


@quick
@given(
    st.lists(st.tuples(awkward.map("{}k".format), awkward), max_size=8),
    st.integers(1, 400),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_the_csv_module_writes_is_read_back(path, rows, block_bytes, quoting):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, quoting=quoting).writerows([("A", "B"), *rows])
    with mock.patch.object(records, "BLOCK_BYTES", block_bytes):
        target = target_for(path, TABLE, style=Style.PLAIN)
        batches = list(read(target.source, target, 0))
    assert [record for batch in batches for record in batch.unparsed] == []
    found = [
        pair
        for batch in batches
        for pair in zip(*(values.to_pylist() for values in batch.values.values()), strict=True)
    ]
    assert found == rows


class Endless:
    def __init__(self, start):
        self.start, self.given = start, 0

    def read(self, size):
        self.given += size
        data, self.start = self.start.ljust(size, b"x"), b""
        return data


@pytest.mark.parametrize("start", [b"a\n", b'a\n"b\n'])
def test_an_endless_record_is_refused_at_the_limit(start):
    stream = Endless(start)
    with pytest.raises(InputError, match="line 2: a record is over the limit of 32 MiB"):
        list(records.Text(stream, "t", Settings()).blocks(0, Dialect(",").find_quoted))
    assert stream.given <= records.MAX_RECORD_BYTES + 2 * records.BLOCK_BYTES

"""JSON values, one a line."""

import re
from collections.abc import Iterator
from typing import Any

from spanner_sink.files.batch import Unparsed
from spanner_sink.files.settings import InputError, Settings
from spanner_sink.files.source import Source
from spanner_sink.files.text import json_text
from spanner_sink.files.text.json_text import JsonError
from spanner_sink.files.text.records import Block, Text

is_document = re.compile(rb"\s*(\[|\{\s*[\r\n])").match
"""Whether text that starts so is an array, or is indented."""


def blocks(source: Source, settings: Settings, after: int) -> Iterator[Block]:
    with source.open() as stream:
        for number, block in enumerate(Text(stream, source.name, settings).blocks(after)):
            if number == 0 and is_document(block.data):
                raise InputError(
                    f"{source.name} is a JSON array or is indented, not one object a line; "
                    "pass --format json for rows, or convert it with jq -c '.[]' or jq -c ."
                )
            yield block


def parse_lines(block: Block, unparsed: list[Unparsed]) -> Iterator[tuple[int, int, Any]]:
    """Each record's index, line and value. Those that are not JSON go to `unparsed`."""
    lines = block.lines.tolist()
    for index, raw in enumerate(block.data.splitlines()):
        if text := raw.decode().strip():
            try:
                yield index, lines[index], json_text.parse(text)
            except JsonError as error:
                reason = str(error)
                if text.endswith((",", ",}", ", }")):
                    reason += "; a line must hold one whole object, with no trailing comma"
                elif text.startswith(("#", "//", "```")):
                    reason += "; remove the comment or fence, or pass --skip-lines"
                unparsed.append(Unparsed(lines[index], reason, text))

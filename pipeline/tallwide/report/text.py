"""A page's summary, for a terminal."""

import re
import shutil
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from tallwide.report.page import Page, figure

_NO_BREAK = "\uffff"
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def as_text(page: Page) -> str:
    width = min(shutil.get_terminal_size().columns, 100)

    def wrapped(text: str) -> str:
        # A command in backticks stays on one line, so that it can be copied.
        joined = re.sub("`[^`]*`", lambda command: command[0].replace(" ", _NO_BREAK), text)
        return textwrap.fill(joined, width, break_long_words=False, break_on_hyphens=False).replace(
            _NO_BREAK, " "
        )

    blocks = [page.verbatim or wrapped(page.answer)]
    for section in page.sections:
        if section.in_summary and (section.table or section.text):
            blocks.append(_table(section.table) if section.table else wrapped(section.text))
    blocks += [wrapped(f"Note: {note}") for note in page.notes]
    # A column's name must not be able to steer the terminal.
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], "\n\n".join(blocks))


def _table(rows: Sequence[Mapping[str, Any]]) -> str:
    columns = []
    for name in rows[0]:
        cells = [name, *(figure(row[name]) for row in rows)]
        align = str.rjust if any(isinstance(row[name], int | float) for row in rows) else str.ljust
        width = max(map(len, cells))
        columns.append([align(cell, width) for cell in cells])
    return "\n".join("  " + "   ".join(cells).rstrip() for cells in zip(*columns, strict=True))

"""Printing names and messages from a cluster or a file as text, whatever they hold."""

import json
import sys
from collections.abc import Iterator, Sequence

import msgspec
from rich.console import Console
from rich.text import Text

from berth.api.text import printable


def say(*lines: object) -> None:
    """Each argument is one line, so that a message can't pass for further lines of the report."""
    for line in lines:
        print(printable(line))


def warn(*lines: object) -> None:
    """As `say`, on standard error."""
    for line in lines:
        print(printable(line), file=sys.stderr)


def note(text: str) -> None:
    """A remark of Berth's own, which stays out of the output."""
    warn(f"berth: {text}")


def styled(*parts: str | tuple[str, str]) -> Text:
    """A line for `plain_console` from texts and (text, style) pairs."""
    return Text.assemble(
        *(printable(part) if isinstance(part, str) else (printable(part[0]), part[1]) for part in parts)
    )


def table(rows: Sequence[tuple[str, ...] | str], sides: str) -> Iterator[str]:
    """`sides` has `<` or `>` for each column. A row that is a string stands outside the columns."""
    columns = zip(*(row for row in rows if isinstance(row, tuple)), strict=True)
    widths = [max(map(len, column)) for column in columns]
    for row in rows:
        if isinstance(row, str):
            yield row
        else:
            yield "  ".join(map("{:{}{}}".format, row, sides, widths)).rstrip()


def plain_console() -> Console:
    """One that takes no brackets for markup and no colons for emoji."""
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_json(report: object) -> None:
    """Takes dataclasses and structs too. The output is ASCII, so that no control character is sent raw."""
    print(json.dumps(msgspec.to_builtins(report), indent=2))

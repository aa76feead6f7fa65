"""Writing to the terminal. Text from users, clouds and nodes passes through `plain` first."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import click

# Control characters but newline and tab, the marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """The text, with anything that a terminal would obey written out as an escape."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def _styled(text: object, color: str | None) -> str:
    safe = plain(text)
    return click.style(safe, fg=color) if color and not os.environ.get("NO_COLOR") else safe


def say(text: object = "", *, color: str | None = None) -> None:
    """Print a result, on stdout."""
    click.echo(_styled(text, color))


def tell(text: object = "", *, color: str | None = None) -> None:
    """Print progress or a problem, on stderr. A closed pipe must not stop a rollback."""
    with suppress(OSError):
        click.echo(_styled(text, color), err=True)


def is_attended() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def warn(text: object) -> None:
    tell(f"Warning: {text}", color="yellow")


def print_json(document: Mapping[str, Any], *, simulated: bool = False) -> None:
    click.echo(json.dumps({**document, "simulated": True} if simulated else document, indent=2))


@contextmanager
def reporting() -> Iterator[None]:
    """Around the report of what is already done: the exit code stands, even if nobody reads it."""
    try:
        yield
    except OSError as error:
        warn(f"The report could not be written: {error.strerror}.")
        # Python flushes stdout once more as it ends, and would then change the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns. A cell is never cut or wrapped, so that ids survive a copy or a grep."""
    cells = [list(header)]
    cells += [["-" if cell in (None, "") else plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)

"""Progress on standard error: bars on a terminal, a line for each stage in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

_console: ContextVar["Console | None"] = ContextVar("console", default=None)


@contextmanager
def shown(in_logs: bool) -> Iterator[None]:
    """Show progress within this block. Without `in_logs`, only to a terminal or notebook."""
    from rich.console import Console

    console = _console.get() or Console(stderr=True, markup=False, highlight=False, emoji=False)
    wanted = in_logs or _console.get() or console.is_terminal or console.is_jupyter
    token = _console.set(console if wanted else None)
    try:
        yield
    finally:
        _console.reset(token)


def say(message: str) -> None:
    if console := _console.get():
        console.print(message, soft_wrap=True)


@contextmanager
def stage(label: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Yields the function that advances the stage's bar."""
    console = _console.get()
    if console is None:
        yield lambda amount: None
        return
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    started = time.monotonic()
    count = TextColumn("{task.percentage:3.0f}%" if total else "{task.completed:,.0f}")
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), count, TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4
    ) as bars:
        task = bars.add_task(label, total=total)
        # Stages within this one stay quiet.
        token = _console.set(None)
        try:
            yield lambda amount: bars.advance(task, amount)
        finally:
            _console.reset(token)
    say(f"{label}: {time.monotonic() - started:.1f} s")

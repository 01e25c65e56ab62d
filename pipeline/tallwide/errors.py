"""The errors that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class TallwideError(Exception):
    """A failure with a message that says what to do. The command line exits with 1."""


class InputError(TallwideError, ValueError):
    """The data or the settings are at fault. The command line exits with 2."""


class WorkerLost(TallwideError):
    """A worker that held part of the job has left the cluster."""


class SchedulerLost(TallwideError):
    def __init__(self) -> None:
        super().__init__(
            "The scheduler died or stopped answering. Run the job again: it resumes where it was."
        )


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists some."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    if nearest := get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from {listing(by_lower_case.values(), most=12)}."


def listing(names: Iterable[object], most: int = 6) -> str:
    shown = [repr(name) for name in names]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest

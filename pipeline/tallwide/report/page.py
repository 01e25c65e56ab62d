"""A page, apart from how it is shown."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Named in quotes, so that a summary for the terminal does not load Matplotlib.
Canvas: TypeAlias = "Figure"
Panel: TypeAlias = "Axes"
Entry = Mapping[str, Any]
"""A result, or one row of one of its lists."""


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    table: Sequence[Mapping[str, Any]] = ()
    draw: Callable[["Figure"], None] | None = None
    in_summary: bool = False
    """Whether the terminal shows it."""
    in_page: bool = True


@dataclass(frozen=True)
class Page:
    title: str
    answer: str
    sections: list[Section] = field(default_factory=list)
    notes: Sequence[str] = ()
    tidy: Sequence[Mapping[str, Any]] = ()
    verbatim: str = ""
    """Shown exactly as it is, such as a log."""


def figure(value: Any) -> str:
    """A value as a reader wants it: four significant digits, and thousands apart."""
    if value is None:
        return ""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    return f"{value:,.0f}" if isinstance(value, int) or 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def span(entry: Mapping[str, Any]) -> str:
    low, high = entry.get("low"), entry.get("high")
    return "" if low is None or high is None else f"{figure(low)} to {figure(high)}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"

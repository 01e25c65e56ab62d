"""Pieces that several plots share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tallwide.settings import catalogue

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Entries = Sequence[Mapping[str, Any]]
_FIRST_COLOURS = ("boosted", "linear", "forest", "tree")
_LONGEST_LABEL = 36


def model_colour(kind: str) -> str:
    return (
        f"C{list(dict.fromkeys([*_FIRST_COLOURS, *catalogue.names(catalogue.LEARNERS), kind])).index(kind)}"
    )


def ranges(
    axes: "Axes", names: Sequence[str], entries: Entries, value: str = "value", colours: Any = "C0"
) -> None:
    """A dot and its interval for each name, from the top down."""
    places = range(len(names))
    axes.hlines(places, column(entries, "low"), column(entries, "high"), colors=colours, lw=1.5)
    axes.scatter(column(entries, value), places, c=colours, s=28, zorder=3)
    axes.set_yticks(places, map(label, names))
    axes.set_ylim(len(names) - 0.4, -0.6)


def grouped(entries: Iterable[Mapping[str, Any]], name: str) -> dict[Any, list[Mapping[str, Any]]]:
    groups: dict[Any, list[Mapping[str, Any]]] = {}
    for entry in entries:
        groups.setdefault(entry[name], []).append(entry)
    return groups


def column(entries: Entries, name: str) -> list[Any]:
    return [float("nan") if entry[name] is None else entry[name] for entry in entries]


def label(text: str, longest: int = _LONGEST_LABEL) -> str:
    """Short, printable, and not hidden from a legend by a leading underscore."""
    text = "".join(character if character.isprintable() else " " for character in text)
    text = text if len(text) <= longest else f"{text[: longest - 1]}…"
    return f" {text}" if text.startswith("_") else text


def line_with_band(
    axes: "Axes",
    entries: Entries,
    x: str,
    colour: str,
    name: str | None = None,
    style: str = "o-",
    y: str = "loss",
) -> None:
    axes.plot(column(entries, x), column(entries, y), style, color=colour, label=name)
    axes.fill_between(
        column(entries, x), column(entries, "low"), column(entries, "high"), color=colour, alpha=0.13, lw=0
    )


def log_axis(axes: "Axes", which: str, name: str) -> None:
    from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

    getattr(axes, f"set_{which}scale")("log")
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 150 else (1,)))
    axis.set_major_formatter(lambda value, _: EngFormatter(sep="")(value) if value >= 1 else f"{value:g}")
    axis.set_minor_formatter(NullFormatter())
    axis.set_label_text(name)

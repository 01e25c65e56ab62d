"""The sections that break a model's test down: curves, thresholds, confusions, lift and segments."""

from functools import partial
from typing import Any

from tallwide.report.page import Canvas, Entry, Panel, Section, figure, span
from tallwide.report.plots import column, grouped, label, ranges
from tallwide.settings.losses import loss_label

_MOST_CLASSES = 25


def review_sections(result: Entry) -> list[Section]:
    """Older results have none of these entries."""
    makers = {
        "segments": _segments,
        "curves": _curves,
        "thresholds": _thresholds,
        "confusion": _confusion,
        "regression_lift": _lift,
    }
    return [make(result, result[name]) for name, make in makers.items() if result.get(name)]


def _share(entry: Entry | None) -> str:
    if not entry:
        return ""
    within = "" if entry["low"] is None else f" ({100 * entry['low']:.1f} to {100 * entry['high']:.1f})"
    return f"{entry['value']:.1%}{within}"


def _curves(result: Entry, entries: list[Entry]) -> Section:
    def banded(axes: Panel, x: list[float], shares: list[Entry], **style: Any) -> None:
        axes.plot(x, column(shares, "value"), **style)
        axes.fill_between(
            x, column(shares, "low"), column(shares, "high"), color=style["color"], alpha=0.15, lw=0
        )

    def draw(canvas: Canvas) -> None:
        left, right = canvas.subplots(1, 2)
        for index, (name, points) in enumerate(grouped(entries, "class").items()):
            recall, false = column(points, "recall"), column(points, "false_positive_rate")
            origin = dict.fromkeys(("value", "low", "high"), 0)
            banded(
                left, [0, *column(false, "value")], [origin, *recall], color=f"C{index}", label=label(name)
            )
            banded(right, column(recall, "value"), column(points, "precision"), color=f"C{index}")
        left.plot([0, 1], [0, 1], ":", color="grey")
        left.set(xlabel="false positive rate", ylabel="recall")
        right.set(xlabel="recall", ylabel="precision", xlim=(-0.03, 1.03), ylim=(0, None))
        left.legend(title="class", loc="lower right")

    text = "Each class against the rest, at every threshold. The bands are 95% intervals."
    return Section("ROC and precision-recall curves", text, draw=draw)


def _thresholds(result: Entry, entries: list[Entry]) -> Section:
    in_use = result["threshold"] or (None if result["decisions"] else 0.5)
    table = [
        {
            "threshold": f"{it['threshold']:g}" + " (in use)" * (it["threshold"] == in_use),
            "rows predicted": f"{it['predicted']:.1%}",
            "precision": _share(it["precision"]),
            "recall": _share(it["recall"]),
            "false positive rate": _share(it["false_positive_rate"]),
        }
        for it in entries
    ]
    text = (
        f"If {result['curves'][0]['class']!r} is predicted from each probability up, with 95% intervals. "
        "predict.threshold sets one."
    )
    return Section("Thresholds", text, table)


def _confusion(result: Entry, entries: list[Entry]) -> Section:
    sizes = {name: sum(column(it, "rows")) for name, it in grouped(entries, "actual").items()}
    names = sorted(sorted(sizes, key=lambda it: -sizes[it])[:_MOST_CLASSES], key=list(sizes).index)

    def draw(canvas: Canvas) -> None:
        canvas.set_figheight(min(2.4 + 0.3 * len(names), 8))
        axes, shares = canvas.subplots(), [[0.0] * len(names) for _ in names]
        for it in (it for it in entries if it["actual"] in names and it["predicted"] in names):
            row, place = names.index(it["actual"]), names.index(it["predicted"])
            shares[row][place] = it["value"]
            if it["value"] >= 0.005:
                colour, size = "white" if it["value"] > 0.55 else "black", 10 if len(names) < 12 else 7
                axes.text(
                    place, row, f"{it['value'] * 100:.0f}", ha="center", va="center", color=colour, size=size
                )
        axes.pcolormesh(range(len(names)), range(len(names)), shares, cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(names)), map(label, names), rotation=45, ha="right")
        axes.set_yticks(range(len(names)), map(label, names))
        axes.set(xlabel="predicted", ylabel="true class", ylim=(len(names) - 0.5, -0.5))
        axes.grid(visible=False)

    table = [
        {
            "true class": it["actual"],
            "predicted": it["predicted"],
            "rows": it["rows"],
            "share of the true class": _share(it),
        }
        for it in entries
    ]
    text = "What each class is taken for, in percent of its rows."
    text += f" The plot has the {_MOST_CLASSES} commonest." * (len(sizes) > _MOST_CLASSES)
    return Section("Confusion matrix", text, table, draw if len(names) > 2 else None)


def _outcome(result: Entry) -> str:
    """What `observed` and `predicted` are means of."""
    if result["task"] == "classification":
        return f"share of {result['curves'][0]['class']}" if result["thresholds"] else "accuracy"
    return result["target"] + (f" per {result['exposure']}" if result["exposure"] else "")


def _lift(result: Entry, entries: list[Entry]) -> Section:
    def draw(canvas: Canvas) -> None:
        axes, places = canvas.subplots(), range(1, len(entries) + 1)
        axes.vlines(places, column(entries, "low"), column(entries, "high"), lw=1.5)
        axes.plot(places, column(entries, "value"), "o", ms=6, label="observed, with its 95% interval")
        axes.plot(places, column(entries, "predicted"), "-", color="C1", label="predicted")
        axes.set(
            xticks=list(places),
            xlabel="group, from the lowest predictions to the highest",
            ylabel=label(_outcome(result)),
        )
        axes.legend()

    table = [
        {
            "group": index,
            "share": f"{it['share']:.1%}",
            "predicted": it["predicted"],
            "observed": it["value"],
            "95% interval": span(it),
            "lift": it["lift"],
        }
        for index, it in enumerate(entries, 1)
    ]
    text = (
        "Rows in groups by their prediction. Lift is a group's mean outcome over that of all the rows. "
        f"The Gini index is {figure(result['metrics']['gini'])}; a perfect order has 1, and a random one 0."
    )
    return Section("Lift", text, table, draw)


def _segments(result: Entry, entries: list[Entry]) -> Section:
    metric = loss_label(next(iter(result["metrics"])))
    table = [
        {
            f"by {result['segment']}": it["segment"],
            "rows": it["rows"],
            metric: it["loss"],
            "95% interval": span(it),
            "constant": it["constant"],
            "observed": it["observed"]["value"],
            "predicted": it["predicted"],
        }
        for it in entries
    ]
    text = f"The last two columns, and the plot on the right, give the mean {_outcome(result)}."
    draw = partial(_draw_segments, entries, metric, _outcome(result))
    return Section(f"By {result['segment']}", text, table, draw, in_summary=True)


def _draw_segments(entries: list[Entry], metric: str, outcome: str, canvas: Canvas) -> None:
    canvas.set_figheight(1.4 + 0.26 * len(entries))
    (left, right), names, places = (
        canvas.subplots(1, 2, sharey=True),
        column(entries, "segment"),
        range(len(entries)),
    )
    ranges(left, names, entries, "loss")
    ranges(right, names, column(entries, "observed"))
    left.plot(column(entries, "constant"), places, "|", color="grey", ms=9, mew=2, label="a constant")
    right.plot(
        column(entries, "predicted"), places, "|", color="C1", ms=9, mew=2, zorder=4, label="predicted"
    )
    left.set_xlabel(f"{metric}, with its 95% interval")
    right.set_xlabel(f"observed {label(outcome)}")
    canvas.legend(loc="outside upper right", ncols=2)

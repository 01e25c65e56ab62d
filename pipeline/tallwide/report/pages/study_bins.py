from functools import partial
from typing import Any

from tallwide.report.page import Canvas, Entry, Page, Section, figure, span
from tallwide.report.plots import column, label, ranges

_COLOURS = {"low": "C0", "indeterminate": "C5", "high": "C1"}


def page(result: Entry) -> Page:
    entries = result["approaches"]
    shape = (
        f"{result['target']} is bimodal, with a valley near {figure(result['valley'])}."
        if result["bimodal"]
        else f"{result['target']} is not bimodal, so any cut divides rows that are alike."
    )
    table = [
        {
            "approach": it["approach"],
            "kappa": it["kappa"],
            "less regression's": span(it["intervals"].get("kappa_less_regression", {}))
            if it["approach"] != "regression"
            else "",
            "sensitivity": it["sensitivity"],
            "specificity": it["specificity"],
            "kappa on extremes": it["kappa_on_extremes"],
        }
        for it in entries
    ]
    low, high = map(figure, result["middle"])
    text = (
        f"Each {result['model']} model calls the same {result['rows']:,} held-out rows high or low, about "
        f"{figure(result['cut'])}. The middle is {low} to {high}. "
        "Scoring only the extremes flatters every approach."
    )
    thirds = " and ".join(
        f"{figure(it['three_class_kappa'])} for {it['approach']}"
        for it in entries
        if it["three_class_kappa"] is not None
    )
    spreads = [{"approach": it["approach"], **each} for it in entries for each in it["spread"]]
    sections = [
        Section(
            "Four ways to the same call",
            text + (f" Over all three classes, kappa is {thirds}." if thirds else ""),
            table,
            partial(_draw_outcome, result),
            True,
        ),
        Section(
            "True values behind each prediction",
            "Boxes hold the middle half, and whiskers 90%.",
            spreads,
            partial(_draw_spread, result, spreads),
        ),
    ]
    tidy = [
        {name: value for name, value in it.items() if name not in ("intervals", "spread")} for it in entries
    ]
    return Page(
        f"What does binning {result['target']} cost?",
        f"{_cost(entries)} {shape}",
        sections,
        result["notes"],
        tidy,
    )


def _cost(entries: list[Entry]) -> str:
    if len(entries) < 2 or entries[0]["approach"] != "regression":
        return "There was no time to fit every approach."
    gaps = {it["approach"]: it["intervals"]["kappa_less_regression"] for it in entries[1:]}
    worse = [name for name, gap in gaps.items() if (gap["high"] or 0) < 0]
    better = [name for name, gap in gaps.items() if (gap["low"] or 0) > 0]
    kappas = (
        f"Regression then a threshold has kappa {figure(entries[0]['kappa'])}, "
        f"and {entries[1]['approach']} {figure(entries[1]['kappa'])}."
    )
    verdicts = [
        f"Measurably {side} than regression: {', '.join(names)}."
        for side, names in (("worse", worse), ("better", better))
        if names
    ]
    return " ".join(
        [kappas, *(verdicts or ["No binned model measurably differs, and each loses the value itself."])]
    )


def _draw_outcome(result: Entry, canvas: Canvas) -> None:
    canvas.set_figheight(2.8)
    left, right = canvas.subplots(1, 2)
    left.axvspan(*result["middle"], color="grey", alpha=0.15, lw=0)
    left.stairs(result["histogram"]["rows"], result["histogram"]["edges"], fill=True)
    left.axvline(result["cut"], color="black", lw=1)
    left.set(xlabel=label(result["target"]), ylabel="rows")
    entries = result["approaches"]
    ranges(
        right,
        column(entries, "approach"),
        [{"value": it["kappa"], **it["intervals"]["kappa"]} for it in entries],
    )
    right.set_xlabel("kappa, with its 95% interval")


def _draw_spread(result: Entry, spreads: list[dict[str, Any]], canvas: Canvas) -> None:
    axes = canvas.subplots()
    parts = {"whislo": "p05", "q1": "p25", "med": "median", "q3": "p75", "whishi": "p95"}
    boxes = [
        {"label": f"{it['approach']}: {it['predicted']}", **{part: it[name] for part, name in parts.items()}}
        for it in spreads
    ]
    drawn = axes.bxp(
        boxes, orientation="horizontal", showfliers=False, patch_artist=True, medianprops={"color": "white"}
    )
    for box, entry in zip(drawn["boxes"], spreads, strict=True):
        box.set_facecolor(_COLOURS[entry["predicted"]])
    axes.axvline(result["cut"], color="black", lw=1)
    axes.invert_yaxis()
    axes.set_xlabel(f"true {label(result['target'])}")

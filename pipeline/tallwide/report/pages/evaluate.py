from collections.abc import Mapping
from functools import partial
from typing import Any

from tallwide.report.page import Canvas, Entry, Page, Section, counted, figure, span
from tallwide.report.pages.review import review_sections
from tallwide.report.plots import column, grouped, label, line_with_band, ranges
from tallwide.settings.losses import METRIC_NAMES, loss_label

_MOST_REASONS = 4
_LINEAR_WITHIN = 10


def page(result: Entry) -> Page:
    skipped = (
        f" Skipped {counted(result['skipped'], 'row')} with no usable target." if result["skipped"] else ""
    )
    answer = f"On {counted(result['rows'], 'row')}, {headline(result)}.{skipped}"
    sections = [metrics_section(result), *trust_sections(result, "evaluated rows")]
    if sides := result.get("by_origin"):
        metric = loss_label(next(iter(result["metrics"])))
        learned = sides["learned"]
        unseen = sides["unseen"]
        about = "about " * (sum(it["measured_on"] for it in sides.values() if it) < result["rows"])
        together = answer
        answer = f"The model learned {about}{learned['rows']:,} of these {counted(result['rows'], 'row')}, "
        answer += (
            f"on which {metric} is {figure(learned['loss'])}. On the rest it is {figure(unseen['loss'])}, "
            "which is the better guide to new rows. The other figures mix the two."
            if unseen
            else f"so its {metric} of {figure(learned['loss'])} here says little of new rows."
        ) + f" {together}"
        table = [
            {
                "origin": name,
                "rows": it["rows"],
                "measured on": it["measured_on"],
                metric: it["loss"],
                "95% interval": span(it),
            }
            for name, it in sides.items()
            if it
        ]
        sections.insert(0, Section("Learned and unseen rows", table=table, in_summary=True))
    return Page(f"Evaluation of {result['target']}", answer, sections, result["notes"], tidy_metrics(result))


def headline(result: Entry) -> str:
    name = "profit" if "profit" in result["metrics"] else next(iter(result["metrics"]))
    model, constant = (figure(result[part][name]) for part in ("metrics", "baseline"))
    return f"{METRIC_NAMES[name]} is {model}, against {constant} for a constant prediction"


def tidy_metrics(result: Entry) -> list[dict[str, Any]]:
    return [
        {"metric": name, "value": value, **result["intervals"][name], "baseline": result["baseline"][name]}
        for name, value in result["metrics"].items()
    ]


def metrics_section(result: Entry) -> Section:
    table = [
        {
            "metric": METRIC_NAMES[it["metric"]],
            "model": it["value"],
            "95% interval": span(it),
            "constant": it["baseline"],
        }
        for it in tidy_metrics(result)
    ]
    return Section("Metrics", table=table, in_summary=True)


def trust_sections(result: Entry, rows: str) -> list[Section]:
    """What the model's choices are worth, and how far its outputs can be taken at their word."""
    if not result["domain"]:
        return []
    sections = ([_decisions(result)] if result["decisions"] else []) + review_sections(result)
    if result["calibration"]:
        text = (
            "Left: calibrated probabilities lie on the diagonal. Right: "
            "how much of a class the top-scoring rows hold."
        )
        lift = [
            {
                "class": it["class"],
                "top share of rows": it["share"],
                "share of class": it["found"],
                "lift": it["lift"],
            }
            for it in result["lift"]
        ]
        sections.append(Section("Calibration and lift", text, lift, partial(_draw_probabilities, result)))
    if result["coverage"] is not None:
        text = f"The 90% prediction intervals hold {result['coverage']:.1%} of the {rows}."
        sections.append(Section("Prediction intervals", text, in_summary=True))
    return [*sections, *_domain(result, rows)]


def reasons_text(reasons: Mapping[str, int]) -> str:
    commonest = sorted(reasons, key=lambda name: -reasons[name])[:_MOST_REASONS]
    return "; ".join(f"{name} ({reasons[name]:,})" for name in commonest) + "; …" * (
        len(reasons) > _MOST_REASONS
    )


def _decisions(result: Entry) -> Section:
    entries, measure = result["decisions"], "profit" if "profit" in result["metrics"] else "cost"

    def draw(canvas: Canvas) -> None:
        shown = entries[:20]
        canvas.set_figheight(1 + 0.3 * len(shown))
        axes = canvas.subplots()
        ranges(axes, [it["policy"] for it in shown], shown, colours=["C1"] + ["C0"] * (len(shown) - 1))
        axes.set_xlabel(f"{measure} for each row, with its 95% interval")

    table = [
        {"predicting": it["policy"], f"{measure} for each row": it["value"], "95% interval": span(it)}
        for it in entries
    ]
    return Section(f"Expected {measure}", table=table, draw=draw, in_summary=True)


def _draw_probabilities(result: Entry, canvas: Canvas) -> None:
    left, right = canvas.subplots(1, 2)
    lifts = grouped(result["lift"], "class")
    for index, (name, bins) in enumerate(grouped(result["calibration"], "class").items()):
        line_with_band(left, bins, "predicted", f"C{index}", label(name), y="value")
        right.plot([0, *column(lifts[name], "share")], [0, *column(lifts[name], "found")], color=f"C{index}")
    for axes, top in ((left, max(column(result["calibration"], "predicted"))), (right, 1)):
        axes.plot([0, top], [0, top], ":", color="grey")
    left.set(xlabel="predicted probability", ylabel="observed share")
    right.set(xlabel="top share of rows", ylabel="share of the class found")
    left.legend(title="class")


def _domain(result: Entry, rows: str) -> list[Section]:
    domain, metric = result["domain"], loss_label(next(iter(result["metrics"])))
    sides = {side: domain[side] for side in ("inside", "outside") if domain[side]}
    inside = (domain["inside"] or {"rows": 0})["rows"] / sum(it["rows"] for it in sides.values())
    losses = " and ".join(f"{figure(it['loss'])} {side}" for side, it in sides.items())
    text = f"{inside:.1%} of the {rows} are inside the applicability domain; {metric} is {losses}."
    reasons = f" Outside: {reasons_text(domain['reasons'])}." if domain["reasons"] else ""

    def draw(canvas: Canvas) -> None:
        axes, new = canvas.subplots(), domain["points"]["new"]
        groups = {
            "training rows": (domain["points"]["training"], "#b9bec6"),
            f"{rows}, inside": ([it for it in new if it[2]], "C0"),
            f"{rows}, outside": ([it for it in new if not it[2]], "C3"),
        }
        for name, (points, colour) in groups.items():
            axes.plot(
                [it[0] for it in points],
                [it[1] for it in points],
                ".",
                ms=6,
                alpha=0.8,
                color=colour,
                label=name,
            )
        if max(abs(value) for it in new for value in it[:2]) > _LINEAR_WITHIN * 3:
            # One stray row would otherwise squeeze all the others into a dot.
            axes.set_xscale("symlog", linthresh=_LINEAR_WITHIN, linscale=3)
            axes.set_yscale("symlog", linthresh=_LINEAR_WITHIN, linscale=3)
        axes.set(xlabel="first principal component, in standard deviations", ylabel="second")
        canvas.legend(loc="outside upper center", ncols=3)

    table = [
        {"domain": side, "rows": it["rows"], metric: it["loss"], "95% interval": span(it)}
        for side, it in sides.items()
    ]
    return [
        Section(
            "Applicability domain", text + reasons, table, draw if domain["points"]["training"] else None
        ),
        Section("", text, in_summary=True, in_page=False),
    ]

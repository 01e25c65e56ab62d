from functools import partial
from typing import Any

from tallwide.report.page import Canvas, Entry, Page, Panel, Section, figure, span
from tallwide.report.plots import column, grouped, label, line_with_band, log_axis, model_colour
from tallwide.settings.losses import loss_label

_MOST_SEGMENT_LINES = 8
_AXES = {"random": "random subsets", "importance": "most important first"}


def page(result: Entry) -> Page:
    metric, points = loss_label(result["metric"]), result["points"]
    measured = [
        {
            "model": it["model"],
            "rows": it["rows"],
            "predictors": it["predictors"],
            "chosen": _choice(it),
            metric: it["loss"],
            "95% interval": span(it),
            "seconds": round(it["seconds"], 2),
            "threads": it["threads"],
            "repeats": it["repeats"],
        }
        for it in points
    ]
    forecast = [
        {
            "model": it["model"],
            "rows": it["rows"],
            f"forecast {metric}": it["loss"],
            "90% range": span(it),
            "seconds": _rough(it["seconds"]),
            "time range": f"{_rough(it['seconds_low'])} to {_rough(it['seconds_high'])}",
        }
        for it in result["forecast"]
    ]
    groups = [
        {
            "group": it["group"],
            "rows": it["rows"],
            f"{metric} it removes": _percent(it["gain"]),
            "95% interval": _percents(it),
        }
        for it in result["groups"]
    ]
    how = (
        f"Every fit is scored on the same {result['assessment_rows']:,} rows, none of them test rows. "
        "Bands are 95% intervals; dashes are forecasts, with their 90% range. "
        f"A constant prediction scores {figure(result['constant_loss'])}."
    )
    sections = [
        Section("Rows against predictors", how, draw=partial(draw_curves, result)),
        Section("What a doubling bought", table=_doublings(result, metric), in_summary=True),
        Section("How many rows are enough", _enough(result), in_summary=True),
        Section("Forecast", _back_test(result), forecast, in_summary=True),
        Section("What each group of columns is worth", table=groups, in_summary=True),
        Section("What it costs", _exponents(result), draw=partial(draw_times, result)),
        _segments(result, metric),
        Section("Every measurement", table=measured),
        Section(
            "This study",
            f"{result['fits']} fits in {result['seconds']:.0f} s."
            + (f" The report is {result['out']}/report.html." if result["out"] else ""),
            in_summary=True,
            in_page=False,
        ),
    ]
    return Page(
        f"More rows or more predictors for {result['target']}?",
        result["answer"],
        sections,
        result["notes"],
        points,
    )


def draw_curves(result: Entry, canvas: Canvas) -> None:
    by_axis = grouped(result["points"], "axis")
    panels = canvas.subplots(1, 2 if _AXES.keys() & by_axis else 1, sharey=True, squeeze=False)[0]
    forecasts = grouped(result["forecast"], "model")
    for model, line in grouped(by_axis["rows"], "model").items():
        line_with_band(panels[0], line, "rows", model_colour(model), model)
        last = dict(line[-1]) | {"low": line[-1]["loss"], "high": line[-1]["loss"]}
        if ahead := sorted(
            (it for it in forecasts.get(model, []) if it["rows"] > last["rows"]), key=lambda it: it["rows"]
        ):
            line_with_band(panels[0], [last, *ahead], "rows", model_colour(model), style="--")
    panels[0].set(
        title=f"More rows, with all {by_axis['rows'][0]['predictors']} predictors",
        ylabel=loss_label(result["metric"]),
    )
    log_axis(panels[0], "x", "training rows")
    panels[0].legend()
    if len(panels) > 1:
        _draw_predictors(result, panels[1], "loss")
    # A model that is hopeless on a few rows would flatten every other line.
    panels[0].set_ylim(
        top=min(
            panels[0].get_ylim()[1], max(1.3 * result["constant_loss"], 1.05 * by_axis["rows"][-1]["loss"])
        )
    )


def draw_times(result: Entry, canvas: Canvas) -> None:
    by_axis = grouped(result["points"], "axis")
    panels = canvas.subplots(1, 2 if _AXES.keys() & by_axis else 1, squeeze=False)[0]
    for model, line in grouped(by_axis["rows"], "model").items():
        work = [it["seconds"] * it["threads"] for it in line]
        panels[0].plot(column(line, "rows"), work, "o-", color=model_colour(model), label=model)
    log_axis(panels[0], "x", "training rows")
    panels[0].legend()
    if len(panels) > 1:
        _draw_predictors(result, panels[1], "seconds")
    for axes in panels:
        log_axis(axes, "y", "seconds on one thread")


def _draw_predictors(result: Entry, axes: Panel, measure: str) -> None:
    model = result["best_model"]
    own = [it for it in result["points"] if it["model"] == model]
    full = result.get("all_predictors")
    rows = full["rows"] if full else own[-1]["rows"]
    by_axis = grouped(own, "axis")
    for (axis, name), style in zip(_AXES.items(), ("o:", "s-"), strict=True):
        if axis in by_axis:
            size = max(it["rows"] for it in by_axis[axis])
            whole = [full] if full and size == rows else by_axis["rows"]
            line = [it for it in by_axis[axis] + whole if it["rows"] == size]
            values = [it["loss"] if measure == "loss" else it["seconds"] * it["threads"] for it in line]
            axes.plot(
                column(line, "predictors"),
                values,
                style,
                color=model_colour(model),
                alpha=1 if size == rows else 0.45,
                label=f"{name}, {size:,} rows",
            )
    axes.set(title=f"More predictors, {model}")
    log_axis(axes, "x", "predictors")
    axes.legend()


def _segments(result: Entry, metric: str) -> Section:
    lines = grouped((it for it in result["segments"] if it["model"] == result["best_model"]), "segment")
    table = [
        {result["segment"]: name, "share of rows": _percent(line[-1]["share"])}
        | {f"{metric} at {it['rows']:,} rows": it["loss"] for it in (line[0], *line[-2:])}
        for name, line in lines.items()
    ]

    def draw(canvas: Canvas) -> None:
        axes = canvas.subplots()
        # The commonest, and the rarest, which are the ones that more rows reach.
        names = list(lines)
        half = _MOST_SEGMENT_LINES // 2
        for name in dict.fromkeys(names[:half] + names[-half:]):
            line = lines[name]
            axes.plot(
                column(line, "rows"),
                column(line, "loss"),
                "o-",
                label=f"{label(name)} ({_percent(line[-1]['share'])})",
            )
        axes.set(ylabel=metric)
        log_axis(axes, "x", "training rows")
        canvas.legend(loc="outside right center")

    return Section(
        f"The curve for each value of {result['segment']}", table=table, draw=draw if lines else None
    )


def _doublings(result: Entry, metric: str) -> list[dict[str, Any]]:
    return [
        {
            "doubling": name,
            "from": it["from"],
            "to": it["to"],
            f"{metric} removed": _percent(it["gain"]),
            "range": _percents(it),
            "time": f"x {it['time_factor']:.1f}",
        }
        for name, it in result["doubling"].items()
        if it
    ]


def _enough(result: Entry) -> str:
    enough = result["enough_rows"]
    metric = loss_label(result["metric"])
    goal = f"within {result['tolerance'] * 100:g}% of the best {metric} that more rows can reach"
    if enough["value"] is None:
        least = f" It is likely more than {_rough(enough['low'])}." if enough["low"] else ""
        return f"The data cannot say how many rows come {goal}.{least}"
    upper = f"to {_rough(enough['high'])}" if enough["high"] else "or more, with no upper end in sight"
    return f"About {_rough(enough['value'])} rows come {goal} (90% range: {_rough(enough['low'])} {upper})."


def _back_test(result: Entry) -> str:
    return " ".join(
        f"As a check, the {it['model']} model's {loss_label(result['metric'])} "
        f"at {it['rows']:,} rows was forecast from sizes up "
        f"to {it['from_rows']:,}, and missed by {_percent(it['error'])}."
        for it in result["back_test"]
    )


def _exponents(result: Entry) -> str:
    known = [
        f"{name} to the power {value:.2f}"
        for name, value in result["time_exponents"].items()
        if value is not None
    ]
    return f"The {result['best_model']} model's time grows as {', and as '.join(known)}." if known else ""


def _choice(point: Entry) -> str:
    return f"without {point['group']}" if point["group"] else _AXES.get(point["axis"], "all")


def _rough(amount: float) -> str:
    return figure(float(f"{amount:.2g}"))


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def _percents(entry: Entry) -> str:
    return f"{_percent(entry['low'])} to {_percent(entry['high'])}"

from functools import partial
from typing import Any

from tallwide.report.page import METRIC_NAMES, Canvas, Entry, Page, Section, counted, figure, span
from tallwide.report.pages import train
from tallwide.report.pages.evaluate import headline
from tallwide.report.plots import column, grouped, label, log_axis, ranges

_MOST_DRAWN = 30
_KINDS = {"kfold": "fold", "bootstrap": "bootstrap sample", "rolling": "rolling fold"}


def page(result: Entry) -> Page:
    entries, metric, how = result["candidates"], METRIC_NAMES[result["metric"]], result["resampling"]
    winner = next(it for it in entries if it["chosen"])
    rule = "the best" if result["choose"] == "best" else "the simplest within one standard error of the best"
    answer = (
        f"Of {counted(len(entries), 'candidate')}, {winner['name']} is {rule}: {metric} is "
        f"{figure(winner['loss'])} over {counted(how['resamples'], _KINDS[how['kind']])}."
    )
    if result["metrics"]:
        answer += f" Refitted, on {counted(result['rows']['test'], 'test row')}, {headline(result)}."
    table = [
        {
            "candidate": it["name"],
            metric: it["loss"],
            "less the winner's": "" if it["chosen"] else span(it["difference"] or {}),
            "rows": it["rows"],
            "fit s": round(it["fit_seconds"], 2),
            "µs a row": round(it["scoring_microseconds"]),
            "kB": round(it["model_bytes"] / 1000),
        }
        for it in entries
    ]
    text = "Preprocessing is learned anew in each resample. Differences are paired, with 95% intervals."
    sections = [Section("Candidates", text, table, partial(_draw_finalists, result), in_summary=True)]
    if result["race"]:
        text = "Each line ends where its candidate was dropped, and the table gives its figures at that size."
        sections.append(Section("The race", text, draw=partial(_draw_race, result)))
    trained = train.page(result)
    tidy = [{name: value for name, value in it.items() if not isinstance(value, dict)} for it in entries]
    return Page(
        f"Choosing a model of {result['target']}", answer, sections + trained.sections, result["notes"], tidy
    )


def _draw_finalists(result: Entry, canvas: Canvas) -> None:
    shown = [it for it in result["candidates"] if not it["dropped"]][:_MOST_DRAWN]
    canvas.set_figheight(1 + 0.28 * len(shown))
    left, right = canvas.subplots(1, 2, sharey=True)
    names, colours = [it["name"] for it in shown], ["C1" if it["chosen"] else "C0" for it in shown]
    ranges(left, names, shown, "loss", colours)
    ranges(right, names, [it["difference"] for it in shown], colours=colours)
    right.axvline(0, color="grey", lw=1)
    left.set_xlabel(METRIC_NAMES[result["metric"]])
    right.set_xlabel("less the winner's, paired")


def _draw_race(result: Entry, canvas: Canvas) -> None:
    axes = canvas.subplots()
    for name, points in grouped(result["race"], "name").items():
        style: Any = (
            {"color": "C1", "zorder": 3, "label": label(name)}
            if name == result["winner"]
            else {"color": "#a9b4c2"}
        )
        axes.plot(column(points, "rows"), column(points, "loss"), "o-", **style)
    log_axis(axes, "x", "training rows")
    axes.set_ylabel(METRIC_NAMES[result["metric"]])
    axes.legend()

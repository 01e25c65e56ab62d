import textwrap
from functools import partial
from typing import Any

from tallwide.report.page import Canvas, Entry, Page, Section, counted, figure, span
from tallwide.report.pages import train
from tallwide.report.pages.evaluate import headline
from tallwide.report.plots import column, grouped, label, log_axis, ranges
from tallwide.settings.losses import loss_label

_MOST_DRAWN, _LONGEST_NAME = 30, 250
_KINDS = {"kfold": "fold", "bootstrap": "bootstrap sample", "rolling": "rolling fold"}


def page(result: Entry) -> Page:
    entries, metric, how = result["candidates"], loss_label(result["metric"]), result["resampling"]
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
    left, right = canvas.subplots(1, 2, sharey=True)
    names, colours = [it["name"] for it in shown], ["C1" if it["chosen"] else "C0" for it in shown]
    ranges(left, names, shown, "loss", colours)
    ranges(right, names, [it["difference"] for it in shown], colours=colours)
    # A candidate's name ends in what sets it apart, so it is wrapped and not cut.
    lines = [textwrap.fill(label(it, _LONGEST_NAME), 44) for it in names]
    left.set_yticks(range(len(lines)), lines)
    canvas.set_figheight(1 + len(shown) * (0.13 + 0.16 * max(len(it.splitlines()) for it in lines)))
    right.axvline(0, color="grey", lw=1)
    left.set_xlabel(loss_label(result["metric"]))
    right.set_xlabel("less the winner's, paired")


def _draw_race(result: Entry, canvas: Canvas) -> None:
    axes = canvas.subplots()
    for name, points in grouped(result["race"], "name").items():
        style: Any = (
            {"color": "C1", "zorder": 3, "label": textwrap.fill(label(name, _LONGEST_NAME), 60)}
            if name == result["winner"]
            else {"color": "#a9b4c2"}
        )
        axes.plot(column(points, "rows"), column(points, "loss"), "o-", **style)
    log_axis(axes, "x", "training rows")
    axes.set_ylabel(loss_label(result["metric"]))
    axes.legend()

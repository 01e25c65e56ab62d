from functools import partial

from tallwide.report.page import Canvas, Entry, Page, Section
from tallwide.settings.losses import loss_label

_OPENINGS = {
    "promoted": "Promoted {}.",
    "kept": "Kept {}.",
    "unchanged": "Unchanged: still {}.",
    "failed": "Failed; the current model is still {}.",
}


def page(result: Entry) -> Page:
    history = [
        {
            "time (UTC)": _when(it["run"]),
            "action": it["action"],
            "metric": _metric(it) if it["challenger_loss"] is not None else "",
            "current model": it["champion_loss"],
            "new model": it["challenger_loss"],
            "reason": it["reason"],
        }
        for it in reversed(result["history"])
    ]
    columns = [
        {
            "column": it["column"],
            "stability index": round(it["drift"], 3),
            "median before": it.get("median_before"),
            "median now": it.get("median_now"),
            "nulls before": f"{it['nulls_before']:.1%}",
            "nulls now": f"{it['nulls_now']:.1%}",
        }
        for it in result["columns"]
    ]
    compared = [it for it in result["history"] if it["challenger_loss"] is not None]
    compared = [it for it in compared if _metric(it) == _metric(compared[-1])]
    # A run with nothing to do answers at once, without loading the plotting library.
    draw = partial(_draw_history, compared) if len(compared) > 1 and result["action"] != "unchanged" else None
    drift = "The new rows against the old. An index above 0.25 is a marked shift." if columns else ""
    sections = [
        Section(
            "Faults", table=[{"check": it["check"], "finding": it["text"]} for it in result.get("faults", [])]
        ),
        Section("The new rows", drift, columns),
        Section("History", table=history, draw=draw),
        Section("", f"The report is {result['out']}/report.html.", in_summary=True, in_page=False),
    ]
    answer = f"{_OPENINGS[result['action']].format(result['version'] or 'none')} {result['reason']}"
    if result["action"] == "promoted" and result.get("rows_learned"):
        answer += f" It was then refitted on all {result['rows_learned']:,} rows."
    return Page("Retraining", answer, sections, result["notes"], result["history"])


def _draw_history(runs: list[Entry], canvas: Canvas) -> None:
    canvas.set_figheight(3)
    axes = canvas.subplots()
    for side, name in (("champion", "current model"), ("challenger", "new model")):
        axes.plot([it[f"{side}_loss"] for it in runs], "o-", label=name)
    ticks = range(0, len(runs), max(1, len(runs) // 6))
    axes.set_xticks(ticks, [_when(runs[tick]["run"])[5:] for tick in ticks])
    axes.set(ylabel=f"{_metric(runs[-1])} on rows new to both", xlabel="run (UTC)")
    axes.legend()


def _metric(run: Entry) -> str:
    """Stores from before 0.6 did not record it."""
    return loss_label(run["metric"]) if run.get("metric") else "loss"


def _when(run: str) -> str:
    return f"{run[:4]}-{run[4:6]}-{run[6:8]} {run[9:11]}:{run[11:13]}"

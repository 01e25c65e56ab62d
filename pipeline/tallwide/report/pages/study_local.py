from tallwide.errors import listing
from tallwide.report.page import Canvas, Entry, Page, Section, figure, span
from tallwide.report.plots import column, grouped, ranges
from tallwide.settings.losses import loss_label

_MOST_DRAWN = 40
_VERDICTS = {"local": "its own model", "global": "the global model"}


def page(result: Entry) -> Page:
    entries, metric, overall = result["segments"], loss_label(result["metric"]), result["overall"]
    by_verdict = {verdict: column(each, "segment") for verdict, each in grouped(entries, "verdict").items()}
    if better := by_verdict.get("local"):
        answer = (
            f"A model of its own beats the global one for {len(better)} of {len(entries)} segments: "
            f"{listing(better)}."
        )
    else:
        answer = (
            f"Keep one global model: none of the {len(entries)} segments does measurably better with its own."
        )
    if overall["difference"] is not None:
        answer += (
            f" Over all rows, {metric} is {figure(overall['local_loss'])} with local models and "
            f"{figure(overall['global_loss'])} with one."
        )
    sources = any(it["others"] for it in entries)
    table = [
        {
            "segment": it["segment"],
            "rows": it["rows"],
            "own rows": it["local_loss"],
            "all rows": it["global_loss"],
        }
        | ({"other rows": it["others"] and it["others"]["loss"]} if sources else {})
        | {"own less all": span(it), "better": _VERDICTS.get(it["verdict"], it["verdict"])}
        for it in entries
    ]
    source = f"the values of {result['by']!r}" if result["by"] else "clusters of the numeric predictors"
    text = (
        f"Segments are {source}. The table gives {metric} on each one's held-out rows, by what the "
        f"{result['model']} model learned from. Intervals are paired, and all hold at once 95 times in 100."
    )
    shown = [it for it in entries if it["difference"] is not None][:_MOST_DRAWN]

    def draw(canvas: Canvas) -> None:
        canvas.set_figheight(1 + 0.3 * len(shown))
        axes = canvas.subplots()
        colours = [{"local": "C2", "global": "C3"}.get(it["verdict"], "grey") for it in shown]
        ranges(axes, column(shown, "segment"), shown, "difference", colours)
        axes.axvline(0, color="black", lw=1)
        axes.set_xlabel(f"local less global {metric}; left of the line, local is better")

    tidy = [{name: value for name, value in it.items() if name != "others"} for it in entries]
    sections = [Section("Segments", text, table, draw if shown else None, in_summary=True)]
    return Page(
        f"One model of {result['target']}, or one for each segment?", answer, sections, result["notes"], tidy
    )

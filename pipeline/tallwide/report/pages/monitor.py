from tallwide.errors import listing
from tallwide.report.page import Canvas, Entry, Page, Section, counted, figure, span
from tallwide.report.pages.evaluate import reasons_text
from tallwide.report.plots import column, label
from tallwide.settings.losses import loss_label

_MOST_BARS = 20


def page(result: Entry) -> Page:
    drift, loss = result["drift"], result["loss"]
    moved = f"{listing(column(drift, 'column'))} moved" if drift else "no column moved"
    answer = f"In {counted(result['rows'], 'row')}, {moved} enough to matter to this model."
    if loss:
        within = f" ({span(loss)})" if span(loss) else ""
        against = "" if loss["before"] is None else f", against {figure(loss['before'])} on its test rows"
        answer += f" Its {loss_label(loss['metric'])} is {figure(loss['after'])}{within}{against}"
        answer += ": measurably worse." if loss["worse"] else "."

    def draw(canvas: Canvas) -> None:
        shown = result["columns"][:_MOST_BARS]
        canvas.set_figheight(1.1 + 0.24 * len(shown))
        colours = ["C1" if it["matters"] else "C0" for it in shown]
        titles = {"distance": "how far it moved, from 0 to 1", "impact": "impact on the predictions"}
        for axes, (name, title) in zip(canvas.subplots(1, 2, sharey=True), titles.items(), strict=True):
            axes.barh(range(len(shown)), column(shown, name), color=colours)
            axes.set_yticks(range(len(shown)), map(label, column(shown, "column")))
            axes.set(xlabel=title, xlim=(0, max(1, *column(shown, name))), ylim=(len(shown) - 0.4, -0.6))
            axes.grid(axis="y", visible=False)

    text = (
        "A number is shown as its median, with the range of nine rows in ten. The impact is about how far "
        "the unusual part of a move shifts the predictions, in their standard deviations."
    )
    sections = [
        Section("Drift", text if drift else "", _table(drift), in_summary=True),
        Section(
            "Likely faults", " ".join(f"{it['finding']}." for it in drift if it["finding"]), in_summary=True
        ),
        Section("Predictions", _predictions(result), in_summary=True),
        Section(
            "Every column",
            "" if drift else text,
            _table(result["columns"]),
            draw if result["columns"] else None,
        ),
    ]
    return Page(
        f"Monitoring the model of {result['target']}", answer, sections, result["notes"], result["columns"]
    )


def _table(entries: list[Entry]) -> list[Entry]:
    return [
        {
            "column": it["column"],
            "in training": it["before"],
            "now": it["after"],
            "impact": round(it["impact"], 2),
        }
        for it in entries
    ]


def _predictions(result: Entry) -> str:
    mean, outside = result["predictions"], result["outside_domain"]
    what = "prediction" if mean["class"] is None else f"probability of {mean['class']!r}"
    before = "" if outside["before"] is None else f", against {outside['before']:.1%} of the test rows"
    why = (
        f" In a sample of {result['sampled']:,}: {reasons_text(outside['reasons'])}."
        if outside["reasons"]
        else ""
    )
    return (
        f"The mean {what} went from {figure(mean['before'])} to {figure(mean['after'])}, a shift of "
        f"{mean['shift']:.2f} standard deviations. {outside['after']:.1%} of the rows are outside the "
        f"applicability domain{before}.{why}"
    )

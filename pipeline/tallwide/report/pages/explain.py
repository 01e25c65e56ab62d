import math

from tallwide.report.page import Canvas, Entry, Page, Panel, Section, counted
from tallwide.report.plots import column, grouped, label

_MOST_BARS, _SUMMARY_ROWS, _TIME_TICKS = 30, 8, 3
_METHODS = {
    "exact": "The contributions are exact",
    "approximate": "The trees' contributions are approximate",
    "estimate": "The contributions are estimates, from Kernel SHAP",
}
_SCALES = {
    "value": "the prediction",
    "margin": "XGBoost's margin",
    "log": "the logarithm of the prediction",
    "log-odds": "the log-odds",
    "centred log": "the log of the class's probability, less the mean of that over the classes",
}


def page(result: Entry) -> Page:
    answer = (
        f"Wrote explanations of {counted(result['rows'], 'row')} to {result['out']}. "
        f"{_METHODS[result['method']]}. With the baseline they add up to {_SCALES[result['scale']]}."
    )
    sizes = [
        {"column": it["column"], "mean size of its contribution": it["value"]} for it in result["importance"]
    ]
    pairs = [
        {"pair": " and ".join(it["columns"]), "share of the variance": f"{it['share']:.1%}"}
        for it in result["interactions"]
    ]

    def draw(canvas: Canvas) -> None:
        shown = result["importance"][:_MOST_BARS]
        canvas.set_figheight(0.9 + 0.22 * len(shown))
        axes = canvas.subplots()
        axes.barh(range(len(shown)), column(shown, "value"))
        axes.set_yticks(range(len(shown)), map(label, column(shown, "column")))
        axes.set(xlabel="mean size of the contribution", ylim=(len(shown) - 0.4, -0.6))
        axes.grid(axis="y", visible=False)

    together = (
        "How much of the predictions' variance comes of two columns acting together. "
        "It is 0 where their effects add up."
    )
    sections = [
        Section("Importance", table=sizes, draw=draw if sizes else None),
        Section("", table=sizes[:_SUMMARY_ROWS], in_summary=True, in_page=False),
        effects_section(result),
        Section("Interactions", together if pairs else "", pairs),
    ]
    return Page(
        f"Explanations of {result['target']}", answer, sections, result["notes"], result["importance"]
    )


def effects_section(result: Entry) -> Section:
    if not (curves := grouped(result.get("effects", []), "column")):
        return Section("")
    classes = list(grouped(result["effects"], "class"))
    outcome = "probability" + (f" of {classes[0]}" if len(classes) == 1 else "")
    if classes == [None]:
        outcome = result["target"] + (f" per {result['exposure']}" if result.get("exposure") else "")

    def draw(canvas: Canvas) -> None:
        canvas.set_figheight(0.3 + 2.4 * (lines := math.ceil(len(curves) / 2)))
        for index, (name, points) in enumerate(curves.items(), 1):
            axes = canvas.add_subplot(lines, min(2, len(curves)), index)
            _draw_curve(axes, points, label(outcome))
            axes.set_title(label(name), loc="left", weight="bold", pad=8)
        if len(classes) > 1:
            canvas.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)

    text = (
        f"The mean predicted {outcome} if every row had this value, and its other columns stayed as they are."
    )
    return Section("Effects", text, draw=draw)


def _draw_curve(axes: Panel, points: list[Entry], outcome: str) -> None:
    lines = grouped(points, "class")
    first = next(iter(lines.values()))
    if (kind := first[0]["kind"]) == "text":
        order = sorted(range(len(first)), key=lambda at: first[at]["value"])
        for name, line in lines.items():
            axes.plot([line[at]["value"] for at in order], range(len(order)), "o", label=label(str(name)))
        axes.set_yticks(range(len(order)), [label(first[at]["label"], 22) for at in order], size=8)
        axes.set_xlabel(outcome)
        return
    for name, line in lines.items():
        axes.plot(column(line, "at"), column(line, "value"), "o-", label=label(str(name)))
    if kind == "time":
        ticks = [first[it * (len(first) - 1) // (_TIME_TICKS - 1)] for it in range(_TIME_TICKS)]
        axes.set_xticks(column(ticks, "at"), [it["label"][:16].replace(" ", "\n") for it in ticks])
    axes.set_ylabel(outcome)

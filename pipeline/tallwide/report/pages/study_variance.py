from functools import partial

from tallwide.errors import listing
from tallwide.report.page import Canvas, Entry, Page, Section, counted, figure, span
from tallwide.report.plots import column, label, ranges

_MOST_BARS = 30


def page(result: Entry) -> Page:
    components, columns = result["components"], result["columns"]
    shares = ", ".join(f"{it['name']} {it['share'] or 0:.0%}" for it in components)
    answer = (
        f"The variance of {result['target']} splits into {shares}. What is not due to "
        f"{listing(result['wanted']) or 'any wanted factor'} is noise with a standard deviation of "
        f"{figure(result['noise_sd'])}."
    )
    table = [
        {
            "source": it["name"],
            "levels": it["levels"],
            "sd": it["sd"],
            "its 95% interval": span({"low": it["sd_low"], "high": it["sd_high"]}),
            "share": it["share"],
            "95% interval": span(it),
        }
        for it in components
    ]

    def draw(canvas: Canvas) -> None:
        canvas.set_figheight(1 + 0.35 * len(components))
        axes = canvas.subplots()
        ranges(axes, column(components, "name"), components, "share")
        axes.set(xlabel="share of the variance, with its 95% interval", xlim=(-0.02, 1.02))

    method = "REML" if result["method"] == "REML" else "the method of moments"
    sections = [
        Section(
            "Components", f"Estimated by {method} from {counted(result['rows'], 'row')}.", table, draw, True
        )
    ]
    if len(columns) > 1:
        every = [
            {
                "column": it["column"],
                **{f"{each['name']} share": each["share"] for each in it["components"]},
                "noise sd": it["noise_sd"],
            }
            for it in columns
        ]
        sections.append(
            Section(
                "Every measured column",
                table=every,
                draw=partial(_draw_columns, columns[:_MOST_BARS]),
                in_summary=True,
            )
        )
    saved = (
        f"They are in {result['out']}/noise.toml."
        if result["out"]
        else "They are in the result's 'settings'."
    )
    settings = [
        {"setting": f"{section}.{name}.{it}", "value": value}
        for section, tables in result["settings"].items()
        for name, each in tables.items()
        for it, value in each.items()
    ]
    sections += [
        Section(
            "The noise, as settings",
            f"For augmenting a measured predictor, and for a measured target's floor. {saved}",
            settings,
        ),
        Section(
            "",
            f"The noise is given as 'augment.noise' and 'study.measurement_error' settings. {saved}",
            in_summary=True,
            in_page=False,
        ),
    ]
    tidy = [{"column": it["column"], **each} for it in columns for each in it["components"]]
    return Page(f"Why does {result['target']} vary?", answer, sections, result["notes"], tidy)


def _draw_columns(columns: list[Entry], canvas: Canvas) -> None:
    canvas.set_figheight(1.3 + 0.25 * len(columns))
    axes, passed = canvas.subplots(), [0.0] * len(columns)
    for parts in zip(*(it["components"] for it in columns), strict=True):
        shares = [it["share"] or 0 for it in parts]
        axes.barh(range(len(columns)), shares, left=passed, label=label(parts[0]["name"]))
        passed = [before + share for before, share in zip(passed, shares, strict=True)]
    axes.set_yticks(range(len(columns)), [label(it["column"]) for it in columns])
    axes.set(xlabel="share of the variance", ylim=(len(columns) - 0.4, -0.6))
    canvas.legend(loc="outside upper center", ncols=4)

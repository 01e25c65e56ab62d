from dataclasses import replace
from functools import partial

from tallwide.report.page import Canvas, Entry, Page, Section, counted, figure, span
from tallwide.report.plots import column, grouped, label, line_with_band, ranges

_MOST_PANELS = 6


def page(result: Entry, plain: Page) -> Page:
    """`plain` is the page of the model's own prediction, the outcome with no contact."""
    uplift = result["uplift"]
    what = (
        f"the chance that {result['target']} is {uplift['response']}"
        if uplift["response"]
        else result["target"]
    )
    answer = " ".join(_arm_sentence(it, what) for it in uplift["arms"])
    arms = [
        {
            "arm": it["arm"],
            "mean uplift": it["mean_uplift"]["value"],
            "95% interval": span(it["mean_uplift"]),
            "Qini area": span(it["qini_area"] or {}),
            "model": it["method"],
        }
        for it in uplift["arms"]
    ]
    balance = (
        "look randomised: the predictors do not foretell them"
        if uplift["randomised"]
        else "do not look randomised"
    )
    sections = [
        Section("The arms", f"Against {uplift['control']!r}. The arms {balance}.", arms, in_summary=True)
    ]
    if policies := uplift["policies"]:
        answer += (
            f" Contacting the {policies[0]['contacted']:.0%} for whom it pays earns "
            f"{figure(policies[0]['value'])} a person."
        )
        sections.append(_profit(uplift))
    if uplift["qini"]:
        text = (
            "What contacting the top share of the test rows adds, for each row of all. "
            "Bands are 95% intervals."
        )
        sections.append(Section("Qini curves", text, draw=partial(_draw_qini, uplift)))
    if cells := uplift["cells"]:
        table = [
            {"responds": it["cell"].replace("_", " "), "share": it["value"], "95% interval": span(it)}
            for it in cells["shares"]
        ]
        text = f"From {counted(cells['pairs'], 'pair')}. 'predict' gives each row's chance of each cell."
        sections.append(Section("Matched pairs", text, table, in_summary=True))
    tried = [
        {"arm": arm["arm"], "model": it["method"], "gain": it["value"], "95% interval": span(it)}
        for arm in uplift["arms"]
        for it in arm["candidates"]
    ]
    text = "The gain is the fall in error on validation rows, against one effect for everyone."
    sections += [
        Section("Models of the effect", text, tried),
        Section(
            "The outcome with no contact",
            "What follows is about 'prediction', on the control rows among the test rows.",
        ),
        *(replace(it, in_summary=it.title == "The fit") for it in plain.sections),
    ]
    tidy = [
        {"arm": it["arm"], "rows": it["rows"], **it["mean_uplift"], "method": it["method"]}
        for it in uplift["arms"]
    ]
    return Page(f"Uplift in {result['target']}", answer, sections, result["notes"], tidy)


def _arm_sentence(arm: Entry, what: str) -> str:
    mean, varies = arm["mean_uplift"], not arm["method"].startswith("the same")
    if mean["low"] <= 0 <= mean["high"]:
        effect = f"has no measurable effect on {what} on average ({span(mean)})"
    else:
        effect = (
            f"{'raises' if mean['value'] > 0 else 'lowers'} {what} by {figure(abs(mean['value']))} on average"
        )
    shown = any(it["method"] == arm["method"] and (it["low"] or 0) > 0 for it in arm["candidates"])
    return f"{arm['arm']!r} {effect}; " + (
        "the effect differs between people." if varies and shown else "no difference between people shows."
    )


def _profit(uplift: Entry) -> Section:
    policies = uplift["policies"]

    def draw(canvas: Canvas) -> None:
        canvas.set_figheight(1 + 0.3 * len(policies))
        axes = canvas.subplots()
        ranges(
            axes, [it["policy"] for it in policies], policies, colours=["C1"] + ["C0"] * (len(policies) - 1)
        )
        axes.set_xlabel("profit for each person, with its 95% interval")

    table = [
        {
            "who chooses": it["policy"],
            "contacted": f"{it['contacted']:.0%}",
            "profit": it["value"],
            "the model earns more by": span(it["model_gains"]) if index else "",
        }
        for index, it in enumerate(policies)
    ]
    text = (
        "Contact a person when the value of their uplift exceeds the cost. "
        "'predict' names the arm in 'contact'."
    )
    return Section("Whom to contact", text, table, draw, in_summary=True)


def _draw_qini(uplift: Entry, canvas: Canvas) -> None:
    arms = list(grouped(uplift["qini"], "arm").items())[:_MOST_PANELS]
    for axes, (arm, points) in zip(
        canvas.subplots(1, len(arms), sharey=True, squeeze=False)[0], arms, strict=True
    ):
        by = grouped(points, "ranked_by")
        line_with_band(axes, by["uplift"], "share", "C0", "by uplift", "-", "value")
        axes.plot(
            column(by["response"], "share"), column(by["response"], "value"), color="C1", label="by response"
        )
        axes.plot([0, 1], [0, by["uplift"][-1]["value"]], ":", color="grey", label="at random")
        axes.set(title=label(arm), xlabel="share contacted")
    canvas.axes[0].set_ylabel("added outcome")
    canvas.axes[0].legend()

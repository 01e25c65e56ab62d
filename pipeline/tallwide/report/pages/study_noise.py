from functools import partial
from typing import Any

from tallwide.report.page import Canvas, Entry, Page, Section, figure, span
from tallwide.report.plots import column, grouped, line_with_band, model_colour
from tallwide.settings.losses import METRIC_NAMES, loss_label

_PANELS = {"training": "Noise in training", "new data": "Noise in new data", "both": "Noise in both"}


def page(result: Entry) -> Page:
    metric = loss_label(result["metric"])
    on_predictors = result["on"] == "predictors"
    table = [
        {"model": it["model"], "level": it["level"]}
        | (
            {"noise in": it["where"], "augmented": "yes" if it["augmented"] else "no"}
            if on_predictors
            else {}
        )
        | {metric: it["loss"], "95% interval": span(it), METRIC_NAMES[_quality(result)]: it[_quality(result)]}
        | ({f"{metric} against the outcome as given": it["clean_loss"]} if "clean_loss" in it else {})
        for it in result["points"]
    ]
    how = (
        f"Each fit has {result['rows']:,} training rows and is scored on the same "
        f"{result['assessment_rows']:,} other rows."
    )
    if on_predictors:
        how += " Dashed lines were trained with noise augmentation of the same size."
    saved = f" The report is {result['out']}/report.html." if result["out"] else ""
    sections = [
        Section(
            "Loss as noise is added", f"{how} Bands are 95% intervals.", draw=partial(draw_levels, result)
        ),
        Section(_level_name(result), table=_by_level(result), in_summary=True, in_page=False),
        Section("Simple against complex", _catching_up(result), in_summary=True),
        Section("Every measurement", table=table),
        Section(
            "This study",
            f"{result['fits']} fits in {result['seconds']:.0f} s.{saved}",
            in_summary=True,
            in_page=False,
        ),
    ]
    return Page(
        f"How much of the error in {result['target']} is noise?",
        result["answer"],
        sections,
        result["notes"],
        result["points"],
    )


def draw_levels(result: Entry, canvas: Canvas) -> None:
    by_place = grouped(result["points"], "where")
    places = [name for name in _PANELS if name in by_place] or list(by_place)
    on_predictors = result["on"] == "predictors"
    panels = canvas.subplots(1, 3 if on_predictors else 2, sharey=on_predictors)
    for axes, place in zip(panels, places, strict=False):
        for model, points in grouped(by_place[place], "model").items():
            plain = [it for it in points if not it["augmented"]]
            line_with_band(axes, plain, "level", model_colour(model), model if axes is panels[0] else None)
            if augmented := [it for it in points if it["augmented"]]:
                axes.plot(
                    column(augmented, "level"), column(augmented, "loss"), "--", color=model_colour(model)
                )
            if not on_predictors:
                panels[1].plot(
                    column(plain, "level"), column(plain, _quality(result)), "o-", color=model_colour(model)
                )
        axes.set_title(_PANELS.get(place, ""))
    panels[0].set_ylabel(loss_label(result["metric"]))
    if not on_predictors:
        panels[1].set_ylabel(METRIC_NAMES[_quality(result)])
    canvas.supxlabel(_level_name(result), fontsize=10)
    canvas.legend(loc="outside upper center", ncols=4)


def _by_level(result: Entry) -> list[dict[str, Any]]:
    shown = [it for it in result["points"] if it["where"] in ("both", result["on"]) and not it["augmented"]]
    models = list(grouped(shown, "model"))
    return [
        {_level_name(result): level, **dict.fromkeys(models), **{it["model"]: it["loss"] for it in points}}
        for level, points in sorted(grouped(shown, "level").items())
    ]


def _catching_up(result: Entry) -> str:
    found = result["simple_model_catches_up"]
    if not found:
        return ""
    if found["level"] is None:
        return (
            f"The {found['complex']} model stays measurably better than the {found['simple']} one at "
            "every level tried."
        )
    since = f"From level {figure(found['level'])} on" if found["level"] else "Even with no noise added"
    return (
        f"{since}, the {found['simple']} model does as well as the {found['complex']} one, "
        "as far as these rows can tell."
    )


def _level_name(result: Entry) -> str:
    if result["on"] == "outcome":
        return "standard deviation added" if result["task"] == "regression" else "share of labels flipped"
    return "noise, in standard deviations" if result["on"] == "predictors" else "irrelevant predictors"


def _quality(result: Entry) -> str:
    return "r2" if result["task"] == "regression" else "accuracy"

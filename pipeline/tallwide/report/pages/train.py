import json
import math
from collections.abc import Mapping
from typing import Any

from tallwide.errors import listing
from tallwide.report.page import Canvas, Entry, Page, Section, counted, figure, span
from tallwide.report.pages import uplift
from tallwide.report.pages.evaluate import headline, metrics_section, tidy_metrics, trust_sections
from tallwide.report.pages.explain import effects_section
from tallwide.report.plots import column, label
from tallwide.settings.crosses import cross_label
from tallwide.settings.losses import DEVIANCES, loss_label

_MOST_BARS, _MOST_TERMS = 30, 40
_PLAN_WIDTH = 20
_COUNTED = {
    "model.params": "parameter",
    "model.schedule": "stage",
    "model.members": "member",
    "model.crosses": "cross",
    "blend": "model",
}


def page(result: Entry) -> Page:
    rows, learner = result["rows"], result["learner"]
    event = "" if result.get("event") is None else f"; the event is {result['event']!r}"
    classes = f" ({len(result['classes'])} classes{event})" if result["classes"] else ""
    why = (
        result.get("task_reason")
        and f"The task is {result['task']} because {result['task_reason']}; --task overrides that."
    )
    answer = (
        f"Trained {'an' if learner['kind'][0] in 'aes' else 'a'} {learner['kind']} model for "
        f"{result['task']} of {result['target']!r}{classes} "
        f"from {counted(len(result['predictors']), 'predictor')}."
    )
    if result["metrics"]:
        answer += f" On {counted(rows['test'], 'test row')}, {headline(result)}."
    if learned := result.get("rows_learned"):
        answer += f" It was then refitted on all {learned:,} rows."
    split = ", ".join(f"{count:,} {side}" for side, count in rows.items())
    shown = (name for name in learner if name not in ("kind", "trend", "objective"))
    chosen = ", ".join(f"{name.replace('_', ' ')} {figure(learner[name])}" for name in shown)
    saved = f" Saved to {result['out']}." if result["out"] else ""
    sections = [
        metrics_section(result),
        _coefficients(result.get("coefficients", [])),
        _importance(result),
        effects_section(result),
        *trust_sections(result, "test rows"),
        Section(
            "The fit",
            f"Rows: {split}. Model: {chosen}. Took {result['seconds']:.1f} s.{saved}",
            in_summary=True,
        ),
        _plan(result.get("plan", {})),
        Section("Crosses", _crosses(result.get("plan", {})), in_summary=True),
        Section("The task", why or "", in_summary=True),
        Section(
            "Columns left out",
            _left_out(result["left_out"], result.get("time_left_out", [])),
            in_summary=True,
        ),
        Section("The table", _table(result), in_summary=True),
        Section("Time", _time(result.get("time_left_out", [])), in_summary=True),
        Section("Preprocessing steps", table=result["steps"]),
        Section("Features", table=result["preprocessing"]),
    ]
    plain = Page(f"A model of {result['target']}", answer, sections, result["notes"], tidy_metrics(result))
    return uplift.page(result, plain) if "uplift" in result else plain


def _table(result: Entry) -> str:
    said, snapshot = [], result.get("snapshot")
    if snapshot:
        said.append(f"Read version {snapshot['version']} of the {snapshot['format'].title()} table.")
    by_reading: dict[str, list[str]] = {}
    for name, reading in result.get("readings", {}).items():
        by_reading.setdefault(reading, []).append(name)
    if by_reading:
        said.append(
            "Read " + "; ".join(f"{listing(names, 4)} as {it}" for it, names in by_reading.items()) + "."
        )
    return " ".join(said)


def _coefficients(entries: list[Entry]) -> Section:
    table = [
        {
            "term": it["term"] + (f" = {it['level']}" if it["level"] else ""),
            "coefficient": it["coefficient"],
            "standard error": it["standard_error"],
            "factor": math.exp(min(it["coefficient"], 700)),
            "p": "<0.001" if it["p_value"] < 0.001 else f"{it['p_value']:.3f}",
        }
        for it in entries
    ]
    text = "On the log scale. One more unit of a term multiplies the prediction by its factor."
    return Section("Coefficients", text if table else "", table, in_summary=len(table) <= _MOST_TERMS)


def _importance(result: Entry) -> Section:
    entries = result.get("importance", [])
    usual = "rmse" if result["task"] == "regression" else "log_loss"
    rise = f"rise in {loss_label(next((it for it in result['metrics'] if it in DEVIANCES), usual))}"
    names = [it["name"] + (" (group)" if it["kind"] == "group" else "") for it in entries]

    def draw(canvas: Canvas) -> None:
        shown = entries[:_MOST_BARS]
        canvas.set_figheight(0.9 + 0.22 * len(shown))
        axes = canvas.subplots()
        margins = [(it["high"] or it["value"]) - it["value"] for it in shown]
        colours = ["C1" if it["kind"] == "group" else "C0" for it in shown]
        axes.barh(range(len(shown)), column(shown, "value"), xerr=margins, color=colours, error_kw={"lw": 1})
        axes.set_yticks(range(len(shown)), map(label, names[:_MOST_BARS]))
        axes.set(xlabel=f"{rise}, with its 95% interval", ylim=(len(shown) - 0.4, -0.6))
        axes.grid(axis="y", visible=False)

    if not entries:
        return Section("")
    table = [
        {"shuffled": name, rise: it["value"], "95% interval": span(it)}
        for name, it in zip(names, entries, strict=True)
    ]
    text = "How much worse the model does on held-out rows when a column, or a group of columns, is shuffled."
    return Section("What the model relies on", text, table, draw)


def _plan(plan: Entry) -> Section:
    table = [
        {"chosen": key, "value": _brief(key, it["value"]), "why": it["reason"]} for key, it in plan.items()
    ]
    text = "What the job left open. plan.toml in the model folder has it all, and fits this model again."
    return Section("The plan", text if table else "", table, in_summary=True)


def _crosses(plan: Entry) -> str:
    labels = [cross_label(it) for it in plan.get("model.crosses", {}).get("value", [])]
    return f"Mean outcomes by these groups of rows are features: {'; '.join(labels)}." if labels else ""


def _brief(key: str, value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if len(text) > _PLAN_WIDTH and isinstance(value, list | dict):
        return counted(len(value), _COUNTED.get(key, "column"), "crosses" if key == "model.crosses" else None)
    return text


def _time(features: list[str]) -> str:
    return f"Left out, as later rows did no worse without: {listing(features, most=12)}." if features else ""


def _left_out(reasons: Mapping[str, str], told_apart: list[str]) -> str:
    by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        if name not in told_apart:
            by_reason.setdefault(reason, []).append(name)
    return " ".join(
        f"Left out as {reason}: {listing(names, most=12)}." for reason, names in by_reason.items()
    )

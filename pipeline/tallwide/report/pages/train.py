from collections.abc import Mapping
from typing import Any

from tallwide.errors import listing
from tallwide.report.page import Page, Section, counted, figure
from tallwide.report.pages.evaluate import headline, metrics_section, tidy_metrics


def page(result: Mapping[str, Any]) -> Page:
    rows, learner = result["rows"], result["learner"]
    classes = f" ({len(result['classes'])} classes)" if result["classes"] else ""
    answer = (
        f"Trained a {learner['kind']} model for {result['task']} of {result['target']!r}{classes} "
        f"from {counted(len(result['predictors']), 'predictor')}."
    )
    if result["metrics"]:
        answer += f" On {counted(rows['test'], 'test row')}, {headline(result)}."
    split = ", ".join(f"{count:,} {side}" for side, count in rows.items())
    chosen = ", ".join(
        f"{name.replace('_', ' ')} {figure(value)}" for name, value in learner.items() if name != "kind"
    )
    saved = f" Saved to {result['out']}." if result["out"] else ""
    sections = [
        metrics_section(result),
        Section(
            "The fit",
            f"Rows: {split}. Model: {chosen}. Took {result['seconds']:.1f} s.{saved}",
            in_summary=True,
        ),
        Section("Columns left out", _left_out(result["left_out"]), in_summary=True),
    ]
    return Page(f"A model of {result['target']}", answer, sections, result["notes"], tidy_metrics(result))


def _left_out(reasons: Mapping[str, str]) -> str:
    by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        by_reason.setdefault(reason, []).append(name)
    return " ".join(
        f"Left out as {reason}: {listing(names, most=12)}." for reason, names in by_reason.items()
    )

from collections.abc import Mapping
from typing import Any

from tallwide.report.page import METRIC_NAMES, Page, Section, counted, figure, span


def page(result: Mapping[str, Any]) -> Page:
    skipped = (
        f" Skipped {counted(result['skipped'], 'row')} with no usable target." if result["skipped"] else ""
    )
    answer = f"On {counted(result['rows'], 'row')}, {headline(result)}.{skipped}"
    return Page(
        f"Evaluation of {result['target']}",
        answer,
        [metrics_section(result)],
        result["notes"],
        tidy_metrics(result),
    )


def headline(result: Mapping[str, Any]) -> str:
    name = next(iter(result["metrics"]))
    return f"{METRIC_NAMES[name]} is {figure(result['metrics'][name])}, against {figure(result['baseline'][name])} for a constant prediction"


def tidy_metrics(result: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [
        {"metric": name, "value": value, **result["intervals"][name], "baseline": result["baseline"][name]}
        for name, value in result["metrics"].items()
    ]


def metrics_section(result: Mapping[str, Any]) -> Section:
    table = [
        {
            "metric": METRIC_NAMES[it["metric"]],
            "model": it["value"],
            "95% interval": span(it),
            "constant": it["baseline"],
        }
        for it in tidy_metrics(result)
    ]
    return Section("Metrics", table=table, in_summary=True)

"""The learning curve of each class or segment: more rows pay where they reach rare populations."""

from collections.abc import Sequence
from typing import Any

from tallwide.studies.bench import Bench
from tallwide.studies.size_verdict import Point
from tallwide.summaries import merge_all

_MOST_SEGMENTS = 50


def segment_curves(bench: Bench, points: Sequence[Point]) -> list[dict[str, Any]]:
    if bench.segment is None:
        return []
    names = bench.prepared.level_names(bench.segment) | {0: "null"}
    root = 0.5 if bench.prepared.target.task == "regression" else 1
    entries = []
    for point in points:
        sums = merge_all(finding.segments for finding in point.findings)
        whole = sum(weight for weight, _ in sums.values())
        for key in sorted(sums, key=lambda key: -sums[key][0])[:_MOST_SEGMENTS]:
            weight, loss = sums[key]
            entry = {"model": point.model, "segment": names[key], "share": weight / whole, "rows": point.rows}
            entries.append(entry | {"loss": (loss / weight) ** root})
    return entries

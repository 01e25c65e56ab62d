"""`study local`: does a model for each segment beat one model for all?"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tallwide.data.batch import NOT_TEST, Batch, RowFilter
from tallwide.data.prepare import PreparedTable
from tallwide.data.row_filters import HasLevel
from tallwide.errors import InputError
from tallwide.experiments.clusters import find_clusters
from tallwide.experiments.resampling import study_folds
from tallwide.experiments.runner import TrialRunner
from tallwide.metrics.scores import Scores
from tallwide.settings.schema import Settings
from tallwide.summaries import merge_all

MAX_SEGMENTS = 100
_LEAST_ROWS = 30
_SOURCES = 3
"""With so few segments, each is also tried with a model of the others alone."""


@dataclass(frozen=True)
class _Rows:
    """A segment's rows or all the others, as a filter and as a transform."""

    row_filter: RowFilter
    inside: bool = True

    @property
    def columns(self) -> list[str]:
        return self.row_filter.columns

    def keeps(self, batch: Batch) -> np.ndarray:
        return self.row_filter.keeps(batch) == self.inside

    def applied(self, batch: Batch) -> Batch:
        return batch.where(self)


def study_local(prepared: PreparedTable, settings: Settings, started: float) -> dict[str, Any]:
    dataset, column = prepared.dataset, settings.study.segment
    runner = TrialRunner(prepared, settings, "local", started, [column] if column else [])
    drawn = study_folds(prepared, settings)
    segments = _segments(prepared, settings)
    datasets = {name: dataset.where(rows) for name, rows in segments.items()}
    sizes = {name: count for name, it in datasets.items() if (count := it.count(NOT_TEST))}
    if len(sizes) < 2:
        raise InputError(
            f"There is only one segment{f' in {column!r}' if column else ''}, so nothing to compare."
        )
    tried = [name for name in sizes if sizes[name] >= _LEAST_ROWS]

    trials = []
    for index, resample in enumerate(drawn):
        everyone = tuple(segments[name] for name in tried)
        whole = resample.trial(("global", None, index), runner.spec, runner.rows, assessed_with=everyone)
        trials += [whole] if tried else []
        for name in tried:
            own, learned = segments[name], datasets[name].count(resample.rows)
            sides = {
                "local": (own, learned),
                "others": (replace(own, inside=False), dataset.count(resample.rows) - learned),
            }
            trials += [
                replace(whole, name=(side, name, index), size=size, only=rows, assessed_with=(own,))
                for side, (rows, size) in sides.items()
                if size > 1 and (side == "local" or len(sizes) <= _SOURCES)
            ]
    runner.run(trials, "Fitting global and local models")

    def paired(side: str, name: str) -> tuple[Scores, Scores] | None:
        """This side's scores on the segment and the global model's, over the folds that have both."""
        both = (
            (runner.results.get((side, name, it)), runner.results.get(("global", None, it)))
            for it in range(len(drawn))
        )
        return merge_all(
            (own.scores[0], whole.scores[tried.index(name)])
            for own, whole in both
            if own and whole and own.scores[0]
        )

    pairs = {name: {side: it for side in ("local", "others") if (it := paired(side, name))} for name in tried}
    # Bonferroni: every interval holds at once 95 times in 100.
    confidence = 1 - 0.05 / max(sum(map(len, pairs.values())), 1)
    entries = [
        {"segment": name, "rows": size, **_compared(pairs.get(name, {}), confidence)}
        for name, size in sorted(sizes.items(), key=lambda item: -item[1])
    ]
    pooled = merge_all(it["local"] for it in pairs.values() if "local" in it)
    better = [it["segment"] for it in entries if it["verdict"] == "local"]
    return runner.finish() | {
        "by": column,
        "model": settings.model.kind,
        "resamples": len(drawn),
        "confidence": confidence,
        "segments": entries,
        "overall": _compared({"local": pooled} if pooled else {}, 0.95),
        "verdict": "local" if better else "global",
    }


def _segments(prepared: PreparedTable, settings: Settings) -> dict[str, _Rows]:
    if column := settings.study.segment:
        names = prepared.level_names(column)
        if not names or len(names) > MAX_SEGMENTS:
            raise InputError(
                f"study.segment names {column!r}, which must have from 2 to {MAX_SEGMENTS} values."
            )
        return {name: _Rows(HasLevel(column, level)) for level, name in ({0: "(null)"} | names).items()}
    if not (numeric := [it for it in prepared.roles.predictors if prepared.roles.kinds[it] == "number"]):
        raise InputError("There is no numeric predictor to find clusters in. Name a column with --segment.")
    clusters = find_clusters(prepared.dataset, numeric, settings.study.clusters, settings.seed)
    return {f"{it.index + 1}: {it.description}": _Rows(it) for it in clusters}


def _compared(pairs: dict[str, tuple[Scores, Scores]], confidence: float) -> dict[str, Any]:
    """A difference is that model's loss less the global one's."""
    entry: dict[str, Any] = dict.fromkeys(
        ("global_loss", "local_loss", "difference", "low", "high", "others")
    )
    if "local" not in pairs:
        return entry | {"verdict": "too few rows"}
    local, whole = pairs["local"]
    value, low, high = local.loss_less(whole, confidence)
    entry |= {
        "global_loss": whole.loss.value,
        "local_loss": local.loss.value,
        "difference": value,
        "low": low,
        "high": high,
    }
    if "others" in pairs:
        others, whole = pairs["others"]
        entry["others"] = {"loss": others.loss.value, **others.loss_less(whole, confidence)._asdict()}
    return entry | {"verdict": "local" if high < 0 else "global" if low > 0 else "no difference"}

"""The rows of the size and noise studies: one set to assess every fit, and the rest to learn from."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tallwide.data.batch import NOT_TEST
from tallwide.data.prepare import PreparedTable
from tallwide.errors import InputError
from tallwide.experiments.runner import TrialRunner
from tallwide.experiments.trial import TrialResult
from tallwide.learners.base import FitSpec
from tallwide.metrics.estimate import NORMAL_95, Estimate, positive
from tallwide.planning.validation import choose_folds
from tallwide.settings.schema import ModelSettings, Settings
from tallwide.summaries import merge_all

_ASSESSMENT_ROWS = 50_000
_LEAST_ROWS = 50


class Holdout(TrialRunner):
    def __init__(
        self,
        prepared: PreparedTable,
        settings: Settings,
        study: str,
        started: float,
        segment: str | None = None,
    ) -> None:
        super().__init__(prepared, settings, study, started, [segment] if segment else [])
        dataset, rows, self.segment = prepared.dataset, self.rows, segment
        share = min(0.2 if rows < 50_000 else 0.15, min(_ASSESSMENT_ROWS, self.in_memory // 4) / rows)
        learned, self.assessment = NOT_TEST.fold(0, share)
        # A study that asks what rows are worth must use those that it is given.
        self.spec = replace(self.spec, rows=learned).updated({"train.rows": "all"})
        self.available, self.assessment_rows = dataset.count(learned), dataset.count(self.assessment)
        if rows < _LEAST_ROWS or self.assessment_rows < 2 or self.available < _LEAST_ROWS // 2:
            raise InputError(
                f"A study needs at least {_LEAST_ROWS} rows outside the test rows, in several groups or "
                f"times; there are {rows:,}."
            )

    def kinds(self, panel: Sequence[str]) -> list[str]:
        """The learners to compare: those listed, or the one named, or else the study's own panel."""
        named = [self.settings.model.kind] if "kind" in self.settings.model.model_fields_set else panel
        return list(dict.fromkeys(self.settings.study.models or named))

    def specs_for(self, kinds: Sequence[str], size: int) -> dict[str, FitSpec]:
        """Planned as `train` would plan for this many rows, so that other fits differ in one thing only.

        Parameters and the share of validation rows stay open, since they follow the size of each fit.
        """
        dataset, own = self.prepared.dataset, self.settings.model
        largest = replace(self.spec, rows=dataset.sample(self.spec.rows, size))
        # The job's model settings belong to its own kind of learner.
        specs = [
            largest.updated({"model": own if it == own.kind else ModelSettings(kind=it)}) for it in kinds
        ]
        specs = [it.updated(choose_folds(it, dataset).values) for it in self.piloted(specs)]
        return {kind: replace(it, rows=self.spec.rows) for kind, it in zip(kinds, specs, strict=True)}

    def finish(self) -> dict[str, Any]:
        return super().finish() | {"available_rows": self.available, "assessment_rows": self.assessment_rows}


def pooled_loss(results: Sequence[TrialResult], assessment: int = 0) -> Estimate:
    """The mean loss of repeats. Its interval allows for the assessment rows and the training samples."""
    each = [found.scores[assessment] for found in results]
    together = merge_all(each).loss
    between = (
        NORMAL_95 * np.std([scores.loss.value for scores in each], ddof=1) / math.sqrt(len(each))
        if len(each) > 1
        else 0
    )
    return positive(together.value, math.hypot((together.high - together.low) / 2, between))

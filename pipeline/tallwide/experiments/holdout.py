"""The rows of the size and noise studies: one set to assess every fit, one to stop it, and the rest."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tallwide.data.batch import NOT_TEST
from tallwide.data.prepare import PreparedTable
from tallwide.errors import InputError
from tallwide.experiments.runner import Runner
from tallwide.experiments.trial import TrialResult
from tallwide.fitting.single import FitSpec
from tallwide.metrics.estimate import NORMAL_95, Estimate, positive
from tallwide.settings.schema import ModelSettings, Settings
from tallwide.summaries import merge_all

_ASSESSMENT_ROWS = 50_000
_STOPPING_ROWS = 20_000
_HELD_CELLS = 4_000_000
_LEAST_ROWS = 50


class Holdout(Runner):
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
        room = min(1, _HELD_CELLS / len(self.columns) / (_ASSESSMENT_ROWS + _STOPPING_ROWS))
        assessed = min(0.2 if rows < 50_000 else 0.15, room * _ASSESSMENT_ROWS / rows)
        held = assessed + min(0.1 if rows < 50_000 else 0.05, room * _STOPPING_ROWS / rows)
        self.assessment = NOT_TEST.within(0, assessed)
        self.order = replace(
            self.whole,
            rows=NOT_TEST.outside(0, held),
            validation=NOT_TEST.within(assessed, held),
            use_every_row=True,
        )
        self.available = dataset.count(self.order.rows)
        self.assessment_rows = dataset.count(self.assessment)
        if rows < _LEAST_ROWS or self.assessment_rows < 2 or self.available < _LEAST_ROWS // 2:
            raise InputError(
                f"A study needs at least {_LEAST_ROWS} rows outside the test rows, in several groups or "
                f"times; there are {rows:,}."
            )

    def kinds(self, panel: Sequence[str]) -> list[str]:
        """The learners to compare: those listed, or the one named, or else the study's own panel."""
        named = [self.settings.model.kind] if "kind" in self.settings.model.model_fields_set else panel
        return list(dict.fromkeys(self.settings.study.models or named))

    def order_for(self, kind: str) -> FitSpec:
        """The job's model settings belong to its own kind of learner."""
        return (
            self.order
            if kind == self.order.learner.kind
            else replace(self.order, learner=ModelSettings.model_validate({"kind": kind}))
        )

    def finish(self) -> dict[str, Any]:
        return super().finish() | {"available_rows": self.available, "assessment_rows": self.assessment_rows}


def pooled_loss(findings: Sequence[TrialResult], assessment: int = 0) -> Estimate:
    """The mean loss of repeats. Its interval allows for the assessment rows and the training samples."""
    each = [found.scores[assessment] for found in findings]
    together = merge_all(each).loss
    between = (
        NORMAL_95 * np.std([scores.loss.value for scores in each], ddof=1) / math.sqrt(len(each))
        if len(each) > 1
        else 0
    )
    return positive(together.value, math.hypot((together.high - together.low) / 2, between))

"""Running a study's trials: small ones side by side, large ones across the cluster, none twice."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tallwide import progress
from tallwide.data.batch import NOT_TEST
from tallwide.data.prepare import Prepared
from tallwide.errors import InputError
from tallwide.journal import Journal
from tallwide.metrics.estimate import NORMAL_95, Estimate, positive
from tallwide.settings.schema import Model, Settings
from tallwide.studies.trial import Finding, Trial, run_trial
from tallwide.summaries import merge_all
from tallwide.training.fitting import Order, side_by_side
from tallwide.training.sizing import side_by_side_rows

_ASSESSMENT_ROWS = 50_000
_STOPPING_ROWS = 20_000
_HELD_CELLS = 4_000_000
_LEAST_ROWS = 50


class _OutOfTime(Exception):
    pass


class Bench:
    """Test rows are never read. The rest divide into assessment rows, stopping rows and training rows."""

    def __init__(
        self, prepared: Prepared, settings: Settings, study: str, started: float, segment: str | None = None
    ) -> None:
        self.prepared, self.settings, self.segment = prepared, settings, segment
        pool = prepared.pool
        order = Order.of(prepared, settings, NOT_TEST)
        self.columns = list(dict.fromkeys([*order.columns, *filter(None, [segment])]))
        rows = pool.count(NOT_TEST)
        room = min(1, _HELD_CELLS / len(self.columns) / (_ASSESSMENT_ROWS + _STOPPING_ROWS))
        assessed = min(0.2 if rows < 50_000 else 0.15, room * _ASSESSMENT_ROWS / rows)
        held = assessed + min(0.1 if rows < 50_000 else 0.05, room * _STOPPING_ROWS / rows)
        self.assessment = NOT_TEST.within(0, assessed)
        self.order = replace(
            order,
            rows=NOT_TEST.outside(0, held),
            validation=NOT_TEST.within(assessed, held),
            use_every_row=True,
        )
        self._held = NOT_TEST.within(0, held)
        self.available = pool.count(self.order.rows)
        self.assessment_rows = pool.count(self.assessment)
        if rows < _LEAST_ROWS or self.assessment_rows < 2 or self.available < _LEAST_ROWS // 2:
            raise InputError(
                f"A study needs at least {_LEAST_ROWS} rows outside the test rows, in several groups or times; there are {rows:,}."
            )
        self.in_memory = side_by_side_rows(len(self.columns))
        self.deadline = started + (settings.study.max_seconds or math.inf)
        self.findings: dict[tuple[Any, ...], Finding] = {}
        self.skipped = 0
        decisive = settings.public()
        decisive["study"] |= {"max_seconds": None, "forecast_rows": None}
        self._journal = Journal(study, prepared.fingerprint, decisive, self.kinds([]), order.predictors)
        self._timings: dict[str, list[tuple[float, float]]] = {}

    def kinds(self, panel: Sequence[str]) -> list[str]:
        """The learners to compare: those listed, or the one named, or else the study's own panel."""
        named = [self.settings.model.kind] if "kind" in self.settings.model.model_fields_set else panel
        return list(dict.fromkeys(self.settings.study.models or named))

    def order_for(self, kind: str) -> Order:
        """The job's model settings belong to its own kind of learner."""
        return (
            self.order
            if kind == self.order.learner.kind
            else replace(self.order, learner=Model.model_validate({"kind": kind}))
        )

    def run(self, trials: Sequence[Trial], label: str, time_share: float = 1.0) -> None:
        """Fills `findings`. A trial that would not end within `time_share` of the time left is skipped."""
        deadline = time.perf_counter() + time_share * (self.deadline - time.perf_counter())
        waiting = []
        for trial in trials:
            if saved := self._journal.read(*trial.name):
                self.findings[trial.name] = Finding.from_json(saved)
            else:
                waiting.append(trial)
        # With a budget the cheap trials go first; without one the slow ones do, so that all threads end together.
        small = [trial for trial in waiting if trial.size * (trial.repeat + 1) <= self.in_memory]
        small.sort(key=_work, reverse=math.isinf(deadline))
        large = sorted(
            (trial for trial in waiting if trial.size * (trial.repeat + 1) > self.in_memory), key=_work
        )
        with progress.stage(label, sum(map(_work, waiting))) as advance:
            for trial, finding in self._run(small, large, deadline):
                self._journal.write(finding.to_json(), *trial.name)
                self.findings[trial.name] = finding
                self._timings.setdefault(trial.order.learner.kind, []).append(
                    (_work(trial), finding.seconds * finding.threads)
                )
                advance(_work(trial))
        self.skipped += sum(trial.name not in self.findings for trial in waiting)

    def expected_seconds(self, trial: Trial) -> float:
        """From the largest like trial so far. Time grows a little faster than the work, as more trees pay."""
        work, seconds = max(self._timings.get(trial.order.learner.kind, [(1, 0)]))
        growth = (_work(trial) / work) ** (1.1 if _work(trial) > work else 0.7)
        return seconds * growth / self.threads_for(trial.size * (trial.repeat + 1))

    def threads_for(self, rows: int) -> int:
        return 1 if rows <= self.in_memory else sum(self.prepared.pool.threads)

    def has_time_for(self, trials: Sequence[Trial]) -> bool:
        seconds = sum(map(self.expected_seconds, trials)) / self.prepared.pool.team.threads
        return time.perf_counter() + seconds < self.deadline

    def finish(self) -> dict[str, Any]:
        """The entries that every study's result has."""
        notes = []
        if self.skipped:
            notes.append(
                f"study.max_seconds left out {self.skipped} fits. Run the study again to go on from here."
            )
        else:
            self._journal.discard()
        if self._journal.recalled:
            notes.append(f"Resumed: {self._journal.recalled} fits come from an earlier run.")
        target = self.prepared.target
        return {
            "target": target.name,
            "task": target.task,
            "metric": "rmse" if target.task == "regression" else "log_loss",
            "available_rows": self.available,
            "assessment_rows": self.assessment_rows,
            "fits": len(self.findings),
            "resumed_fits": self._journal.recalled,
            "skipped_fits": self.skipped,
            "notes": notes,
        }

    def _run(
        self, small: list[Trial], large: list[Trial], deadline: float
    ) -> Iterator[tuple[Trial, Finding]]:
        pool = self.prepared.pool
        started: list[Trial] = []

        def in_time(trial: Trial) -> bool:
            return not self.findings or time.perf_counter() + self.expected_seconds(trial) < deadline

        def jobs() -> Iterator[Callable[..., Finding]]:
            for trial in filter(in_time, small):
                started.append(trial)
                yield partial(run_trial, trial, self.assessment, self.segment)

        def watch_the_clock(rounds: float) -> None:
            if time.perf_counter() > self.deadline and self.findings:
                raise _OutOfTime

        if small:
            needed = pool.sample(self.order.rows, max(trial.size * (trial.repeat + 1) for trial in small))
            for position, finding in side_by_side(
                pool.team, pool.gather_all([needed, self._held], self.columns), jobs()
            ):
                yield started[position], finding
        for trial in filter(in_time, large):
            try:
                finding = run_trial(trial, self.assessment, self.segment, pool, watch_the_clock)
            except _OutOfTime:
                return
            yield trial, finding


def pooled_loss(findings: Sequence[Finding], assessment: int = 0) -> Estimate:
    """The mean loss of repeats. Its interval allows for the assessment rows and for the training samples."""
    each = [finding.scores[assessment] for finding in findings]
    together = merge_all(each).loss
    between = (
        NORMAL_95 * np.std([scores.loss.value for scores in each], ddof=1) / math.sqrt(len(each))
        if len(each) > 1
        else 0
    )
    return positive(together.value, math.hypot((together.high - together.low) / 2, between))


def _work(trial: Trial) -> float:
    return trial.size * (len(trial.order.predictors.names) + 10) * (1 + trial.order.augment.copies)

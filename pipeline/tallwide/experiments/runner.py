"""Running a study's trials: small ones side by side, large ones across the cluster, none twice."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from tallwide import progress
from tallwide.data.batch import NOT_TEST, Selection
from tallwide.data.prepare import PreparedTable
from tallwide.execution.checkpoints import Checkpoints
from tallwide.experiments.trial import Trial, TrialResult, run_trial
from tallwide.fitting.single import FitSpec, side_by_side
from tallwide.settings.schema import Settings
from tallwide.sizes import side_by_side_rows


class _OutOfTime(Exception):
    pass


class Runner:
    """Test rows are never read."""

    def __init__(
        self,
        prepared: PreparedTable,
        settings: Settings,
        study: str,
        started: float,
        extras: Sequence[str] = (),
    ) -> None:
        """`extras` are columns that the trials need besides the predictors."""
        self.prepared, self.settings, self.extras = prepared, settings, list(extras)
        self.whole = FitSpec.of(prepared, settings, NOT_TEST)
        self.rows = prepared.dataset.count(NOT_TEST)
        self.columns = list(dict.fromkeys([*self.whole.columns, *extras]))
        self.in_memory = side_by_side_rows(len(self.columns))
        self.deadline = started + (settings.study.max_seconds or math.inf)
        self.findings: dict[tuple[Any, ...], TrialResult] = {}
        self.skipped = 0
        decisive = settings.public()
        decisive["study"] |= {"max_seconds": None, "forecast_rows": None}
        named = "kind" in settings.model.model_fields_set
        self._checkpoints = Checkpoints(study, prepared.fingerprint, decisive, named, self.whole.predictors)
        self._timings: dict[str, list[tuple[float, float]]] = {}

    def run(self, trials: Sequence[Trial], label: str, time_share: float = 1.0) -> None:
        """Fills `findings`. A trial that would not end within `time_share` of the time left is skipped."""
        deadline = time.perf_counter() + time_share * (self.deadline - time.perf_counter())
        waiting = []
        for trial in trials:
            if saved := self._checkpoints.read(*trial.name):
                self.findings[trial.name] = TrialResult.from_json(saved)
            else:
                waiting.append(trial)
        # With a budget cheap trials go first; without one slow ones do, so that all threads end together.
        small = list(filter(self._is_small, waiting))
        small.sort(key=_work, reverse=math.isinf(deadline))
        large = sorted((trial for trial in waiting if not self._is_small(trial)), key=_work)
        with progress.stage(label, sum(map(_work, waiting))) as advance:
            for trial, found in self._run(small, large, deadline):
                self._checkpoints.write(found.to_json(), *trial.name)
                self.findings[trial.name] = found
                self._timings.setdefault(trial.order.learner.kind, []).append(
                    (_work(trial), found.seconds * found.threads)
                )
                advance(_work(trial))
        self.skipped += sum(trial.name not in self.findings for trial in waiting)

    def expected_seconds(self, trial: Trial) -> float:
        """From the largest like trial so far. Time grows a little faster than work, as more trees pay."""
        work, seconds = max(self._timings.get(trial.order.learner.kind, [(1, 0)]))
        growth = (_work(trial) / work) ** (1.1 if _work(trial) > work else 0.7)
        return seconds * growth / self.threads_for(trial.reach)

    def threads_for(self, rows: int) -> int:
        return 1 if rows <= self.in_memory else sum(self.prepared.dataset.threads)

    def has_time_for(self, trials: Sequence[Trial]) -> bool:
        seconds = sum(map(self.expected_seconds, trials)) / self.prepared.dataset.workers.threads
        return time.perf_counter() + seconds < self.deadline

    def finish(self) -> dict[str, Any]:
        """The entries that every study's result has."""
        notes = list(self.prepared.notes)
        if self.skipped:
            notes.append(
                f"study.max_seconds left out {self.skipped} fits. Run the study again to go on from here."
            )
        else:
            self._checkpoints.discard()
        if self._checkpoints.recalled:
            notes.append(f"Resumed: {self._checkpoints.recalled} fits come from an earlier run.")
        target = self.prepared.target
        return {
            "target": target.name,
            "task": target.task,
            "metric": target.loss_name,
            "fits": len(self.findings),
            "resumed_fits": self._checkpoints.recalled,
            "skipped_fits": self.skipped,
            "notes": notes,
        }

    def _is_small(self, trial: Trial) -> bool:
        if self.rows <= self.in_memory:
            return True
        return (
            not trial.only
            and max(trial.reach, self.prepared.dataset.count(trial.assessment)) <= self.in_memory
        )

    def _needed(self, trials: Sequence[Trial]) -> list[Selection]:
        if self.rows <= self.in_memory:
            return [NOT_TEST.with_unlabelled()]
        sizes: dict[Any, int] = {}
        for trial in trials:
            for rows, size in (
                (trial.order.rows, trial.reach),
                (trial.order.validation, trial.stopping_rows),
            ):
                sizes[rows] = max(size, sizes.get(rows, 0))
        samples = (self.prepared.dataset.sample(rows, size).with_unlabelled() for rows, size in sizes.items())
        return [*samples, *{trial.assessment for trial in trials}]

    def _run(
        self, small: list[Trial], large: list[Trial], deadline: float
    ) -> Iterator[tuple[Trial, TrialResult]]:
        dataset = self.prepared.dataset
        started: list[Trial] = []

        def in_time(trial: Trial) -> bool:
            return not self.findings or time.perf_counter() + self.expected_seconds(trial) < deadline

        def jobs() -> Iterator[Callable[..., TrialResult]]:
            for trial in filter(in_time, small):
                started.append(trial)
                yield partial(run_trial, trial, self.extras)

        def watch_the_clock(rounds: float) -> None:
            if time.perf_counter() > self.deadline and self.findings:
                raise _OutOfTime

        if small:
            for position, found in side_by_side(
                dataset.workers, dataset.gather_all(self._needed(small), self.columns), jobs()
            ):
                yield started[position], found
        for trial in filter(in_time, large):
            try:
                found = run_trial(trial, self.extras, dataset, watch_the_clock)
            except _OutOfTime:
                return
            yield trial, found


def _work(trial: Trial) -> float:
    return trial.size * (len(trial.order.predictors.names) + 10) * (1 + trial.order.augment.copies)

"""Running a study's trials: small ones side by side, large ones across the cluster, none twice."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from tallwide import progress
from tallwide.data.batch import NOT_TEST
from tallwide.data.prepare import PreparedTable
from tallwide.execution.checkpoints import Checkpoints
from tallwide.experiments.trial import Trial, TrialResult, run_trial
from tallwide.fitting.runner import FitRunner, memory_rows
from tallwide.learners.base import FitSpec
from tallwide.planning.planner import run_pilots
from tallwide.settings.schema import Settings


class _OutOfTime(Exception):
    pass


class TrialRunner:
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
        self.spec, self.rows = FitSpec.of(prepared, settings), prepared.dataset.count(NOT_TEST)
        self.columns = list(dict.fromkeys([*self.spec.columns, *extras]))
        self.in_memory = memory_rows(len(self.columns))
        self.deadline = started + (settings.study.max_seconds or math.inf)
        self.results: dict[tuple[Any, ...], TrialResult] = {}
        self._skipped = self._resumed = 0
        decisive = settings.public()
        decisive["study"] |= {"max_seconds": None, "forecast_rows": None}
        named = "kind" in settings.model.model_fields_set
        self._checkpoints = Checkpoints(study, prepared.fingerprint, decisive, named, self.spec.offered)
        self._timings: dict[str, list[tuple[float, float]]] = {}

    def piloted(self, specs: Sequence[FitSpec]) -> list[FitSpec]:
        """For trials that are to share their pilots. The others run their own."""
        with progress.stage("Planning"):
            plans = run_pilots(specs, self.prepared.dataset, self._checkpoints)
        return [spec.updated(plan.values) for spec, plan in zip(specs, plans, strict=True)]

    def run(self, trials: Sequence[Trial], label: str, time_share: float = 1.0) -> None:
        """Fills `results`. A trial that would not end within `time_share` of the time left is skipped."""
        deadline = time.perf_counter() + time_share * (self.deadline - time.perf_counter())
        for trial in trials:
            if saved := self._checkpoints.read(*trial.name):
                self.results[trial.name], self._resumed = TrialResult.from_json(saved), self._resumed + 1
        waiting = sorted((it for it in trials if it.name not in self.results), key=_work)
        small = self._fitting_in_memory(waiting)
        large = [it for it in waiting if not small or it.reach > small[-1].reach]
        # With a budget cheap trials go first; without one slow ones do, so that all threads end together.
        small.sort(key=_work, reverse=math.isinf(deadline))
        with progress.stage(label, sum(map(_work, waiting))) as advance, suppress(_OutOfTime):
            for trial, result in chain(self._run(small, deadline), self._run(large, deadline)):
                self._checkpoints.write(result.to_json(), *trial.name)
                self.results[trial.name], kind = result, trial.spec.settings.model.kind
                self._timings.setdefault(kind, []).append((_work(trial), result.seconds * result.threads))
                advance(_work(trial))
        self._skipped += sum(trial.name not in self.results for trial in waiting)

    def expected_seconds(self, trial: Trial) -> float:
        """From the largest like trial so far. Time grows a little faster than work, as more trees pay."""
        work, seconds = max(self._timings.get(trial.spec.settings.model.kind, [(1, 0)]))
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
        if self._skipped:
            notes.append(
                f"study.max_seconds left out {self._skipped} fits. Run the study again to go on from here."
            )
        else:
            self._checkpoints.discard()
        if self._resumed:
            notes.append(f"Resumed: {self._resumed} fits come from an earlier run.")
        target = self.prepared.target
        return {
            "target": target.name,
            "task": target.task,
            "metric": target.loss_name,
            "fits": len(set(map(id, self.results.values()))),
            "resumed_fits": self._resumed,
            "skipped_fits": self._skipped,
            "notes": notes,
        }

    def _runner(self, trials: Sequence[Trial]) -> FitRunner:
        reach = {
            it.spec.rows: self.rows if it.only else it.reach
            for it in sorted(trials, key=lambda it: (bool(it.only), it.reach))
        }
        samples = (self.prepared.dataset.sample(*it).with_unlabelled() for it in reach.items())
        return FitRunner(self.prepared.dataset, [*samples, *(it.assessment for it in trials)], self.columns)

    def _fitting_in_memory(self, trials: Sequence[Trial]) -> list[Trial]:
        """The most of the smallest trials that can run side by side."""
        ordered = sorted(trials, key=lambda it: it.reach)
        for reach in sorted({it.reach for it in trials if it.reach <= self.in_memory}, reverse=True):
            if self._runner(small := [it for it in ordered if it.reach <= reach]).gathers:
                return small
        return []

    def _run(self, trials: list[Trial], deadline: float) -> Iterator[tuple[Trial, TrialResult]]:
        started: list[Trial] = []

        def jobs() -> Iterator[Callable[..., TrialResult]]:
            for trial in trials:
                if not self.results or time.perf_counter() + self.expected_seconds(trial) < deadline:
                    started.append(trial)
                    yield partial(run_trial, trial, self.extras)

        def watch_the_clock(rounds: float) -> None:
            if time.perf_counter() > self.deadline and self.results:
                raise _OutOfTime

        for position, result in (
            self._runner(trials).completed(jobs(), advance=watch_the_clock) if trials else []
        ):
            yield started[position], result


def _work(trial: Trial) -> float:
    return trial.size * (len(trial.spec.predictors.names) + 10) * (1 + trial.spec.settings.augment.copies)

"""Running a study's trials: small ones side by side, large ones across the cluster, none twice."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from tallwide import progress
from tallwide.data.batch import NOT_TEST, Selection
from tallwide.data.prepare import Prepared
from tallwide.journal import Journal
from tallwide.settings.schema import Settings
from tallwide.sizes import side_by_side_rows
from tallwide.studies.trial import Finding, Trial, run_trial
from tallwide.training.fitting import Order, side_by_side


class _OutOfTime(Exception):
    pass


class Runner:
    """Test rows are never read."""

    def __init__(
        self, prepared: Prepared, settings: Settings, study: str, started: float, extras: Sequence[str] = ()
    ) -> None:
        """`extras` are columns that the trials need besides the predictors."""
        self.prepared, self.settings, self.extras = prepared, settings, list(extras)
        self.whole = Order.of(prepared, settings, NOT_TEST)
        self.rows = prepared.pool.count(NOT_TEST)
        self.columns = list(dict.fromkeys([*self.whole.columns, *extras]))
        self.in_memory = side_by_side_rows(len(self.columns))
        self.deadline = started + (settings.study.max_seconds or math.inf)
        self.findings: dict[tuple[Any, ...], Finding] = {}
        self.skipped = 0
        decisive = settings.public()
        decisive["study"] |= {"max_seconds": None, "forecast_rows": None}
        named = "kind" in settings.model.model_fields_set
        self._journal = Journal(study, prepared.fingerprint, decisive, named, self.whole.predictors)
        self._timings: dict[str, list[tuple[float, float]]] = {}

    def run(self, trials: Sequence[Trial], label: str, time_share: float = 1.0) -> None:
        """Fills `findings`. A trial that would not end within `time_share` of the time left is skipped."""
        deadline = time.perf_counter() + time_share * (self.deadline - time.perf_counter())
        waiting = []
        for trial in trials:
            if saved := self._journal.read(*trial.name):
                self.findings[trial.name] = Finding.from_json(saved)
            else:
                waiting.append(trial)
        # With a budget cheap trials go first; without one slow ones do, so that all threads end together.
        small = list(filter(self._is_small, waiting))
        small.sort(key=_work, reverse=math.isinf(deadline))
        large = sorted((trial for trial in waiting if not self._is_small(trial)), key=_work)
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
        """From the largest like trial so far. Time grows a little faster than work, as more trees pay."""
        work, seconds = max(self._timings.get(trial.order.learner.kind, [(1, 0)]))
        growth = (_work(trial) / work) ** (1.1 if _work(trial) > work else 0.7)
        return seconds * growth / self.threads_for(trial.reach)

    def threads_for(self, rows: int) -> int:
        return 1 if rows <= self.in_memory else sum(self.prepared.pool.threads)

    def has_time_for(self, trials: Sequence[Trial]) -> bool:
        seconds = sum(map(self.expected_seconds, trials)) / self.prepared.pool.team.threads
        return time.perf_counter() + seconds < self.deadline

    def finish(self) -> dict[str, Any]:
        """The entries that every study's result has."""
        notes = list(self.prepared.notes)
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
            "metric": target.loss_name,
            "fits": len(self.findings),
            "resumed_fits": self._journal.recalled,
            "skipped_fits": self.skipped,
            "notes": notes,
        }

    def _is_small(self, trial: Trial) -> bool:
        if self.rows <= self.in_memory:
            return True
        return (
            not trial.only and max(trial.reach, self.prepared.pool.count(trial.assessment)) <= self.in_memory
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
        samples = (self.prepared.pool.sample(rows, size).with_unlabelled() for rows, size in sizes.items())
        return [*samples, *{trial.assessment for trial in trials}]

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
                yield partial(run_trial, trial, self.extras)

        def watch_the_clock(rounds: float) -> None:
            if time.perf_counter() > self.deadline and self.findings:
                raise _OutOfTime

        if small:
            for position, finding in side_by_side(
                pool.team, pool.gather_all(self._needed(small), self.columns), jobs()
            ):
                yield started[position], finding
        for trial in filter(in_time, large):
            try:
                finding = run_trial(trial, self.extras, pool, watch_the_clock)
            except _OutOfTime:
                return
            yield trial, finding


def _work(trial: Trial) -> float:
    return trial.size * (len(trial.order.predictors.names) + 10) * (1 + trial.order.augment.copies)

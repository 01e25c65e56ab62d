"""What a version remembers of its rows, so that new ones can be judged whatever became of the files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tallwide.data.batch import LABELLED, NOT_TEST, TEST, Batch, Selection
from tallwide.data.entities import Grouping
from tallwide.data.prepare import PreparedTable
from tallwide.data.values import ranks, value_hashes
from tallwide.metrics.scores import row_losses
from tallwide.model.ensemble import Ensemble
from tallwide.model.provenance import Sketch
from tallwide.operations.distributions import Distributions, distributions
from tallwide.preprocess.arrays import Array, Learned
from tallwide.settings.schema import Settings
from tallwide.sizes import gathered_rows
from tallwide.summaries import Extent
from tallwide.training.provenance import sketch_keys

_MOST_COLUMNS, _SAMPLE_ROWS, _TESTED_ROWS, _SHUFFLED_ROWS = 100, 100_000, 10_000, 1_000
_PERIODS, _NIGHTS, _TIMES = 12, 8, 4_000
_SIGNATURES, _SIGNATURE_ROWS, _SPARE_BITS = 4, 20_000, 7


class Night(Learned):
    """The rows that were new to one promoted version."""

    rows: int | None
    columns: Distributions


class Signature(Learned):
    """A few columns that know a learned row again after others in it have changed."""

    key: Grouping
    learned: Sketch


class History(Learned):
    """What the checks on new rows compare them with."""

    whole: Distributions
    periods: list[Distributions]
    """Equal shares of the rows in time order, if there is a clock."""
    nights: list[Night]
    clock: str | None
    learned_until: float
    reliance: dict[str, float]
    """For each predictor, the share of the predictions' variance that shuffling it moves."""
    tracking: float
    loss: float
    """Both on its test rows. The loss is the mean squared error or the log loss."""

    @property
    def history(self) -> list[Distributions]:
        return [self.whole, *self.periods, *(night.columns for night in self.nights)]


class Profile(History):
    calendar: list[str]
    times: Array
    """Evenly spaced quantiles of the clock."""
    tested_from: float | None
    """With a time split, where its test rows began."""
    seen: Sketch
    """The keys of all its rows."""
    signatures: list[Signature]


def clock_of(prepared: PreparedTable, settings: Settings) -> str | None:
    times = prepared.facts.calendar.times
    clock = settings.split.time or settings.retrain.window_column or (times[0] if len(times) == 1 else None)
    return clock if clock in prepared.roles.kinds else None


def profile_of(
    tested: Ensemble,
    prepared: PreparedTable,
    settings: Settings,
    learned: Selection,
    nights: Sequence[Night] = (),
) -> Profile:
    """`tested` is the model before it learned any test row."""
    dataset, workers, calendar = prepared.dataset, prepared.dataset.workers, prepared.facts.calendar
    target, split, clock = tested.target.name, settings.split, clock_of(prepared, settings)
    held_out = TEST if dataset.count(TEST) else NOT_TEST
    tracked, loss, reliance = dataset.on_sample(
        partial(_tested, tested), held_out, tested.columns, _TESTED_ROWS
    )

    names = sorted(prepared.roles.predictors, key=lambda name: -reliance.get(name, -1))
    ignored = calendar.columns | {
        it for it, why in tested.members[0].recipe.left_out.items() if why == "an identifier"
    }
    names = [target, *(it for it in names if it not in ignored)][:_MOST_COLUMNS]
    columns, rows = list(dict.fromkeys([*names, *filter(None, [clock])])), learned if split.time else LABELLED
    sample = dataset.gather(rows, columns, min(_SAMPLE_ROWS, gathered_rows(len(columns))))
    whole, periods, quantiles = workers.result(workers.submit(partial(summaries, names, clock), sample))

    keys = []
    if not (split.time or split.group or split.column):
        keys = workers.result(workers.submit(partial(_identifying, names, prepared.ingested.rows), sample))
        keys += filter(None, [prepared.facts.entities])
    read = list(dict.fromkeys(name for key in keys for name in key.columns))
    sketches = dataset.summarise(partial(_sketches, keys), learned, read) if keys else ()
    until = -math.inf
    if clock and len(quantiles):
        # A stray date far in the future must not make every later row look old.
        early, late = np.quantile(quantiles, [0.5, 0.998], method="higher")
        until = float(dataset.summarise(partial(_extent, clock, 2 * late - early), rows, [clock]).high.real)
        quantiles = quantiles[quantiles <= until]
    return Profile(
        whole=whole,
        periods=periods,
        nights=list(nights)[-_NIGHTS:],
        calendar=sorted(calendar.columns),
        clock=clock,
        times=quantiles,
        tested_from=prepared.splitter.test_from.real if split.time else None,
        learned_until=until,
        reliance=reliance,
        tracking=tracked,
        loss=loss,
        seen=sketch_keys(dataset, LABELLED),
        signatures=[Signature(key=key, learned=it) for key, it in zip(keys, sketches, strict=True)],
    )


def tracking(model: Ensemble, batch: Batch) -> float:
    return tracking_of(model.predict(batch.columns, len(batch)), model.target.outcomes(batch.columns))


def tracking_of(predictions: np.ndarray, outcomes: np.ndarray) -> float:
    """The size of the correlation between them. A shift or a reversal leaves it whole."""
    if predictions.shape[1] == 1:
        predictions, actual = ranks(predictions[:, 0]), ranks(outcomes)
    else:
        actual = outcomes[:, None] == np.arange(predictions.shape[1])
    first, second = predictions - predictions.mean(axis=0), actual - actual.mean(axis=0)
    return float(abs((first * second).sum()) / (np.sqrt((first**2).sum() * (second**2).sum()) or 1))


@dataclass(frozen=True)
class NotLearned:
    """Keeps the rows that a signature shows to be new to its model."""

    signature: Signature

    @property
    def columns(self) -> list[str]:
        return self.signature.key.columns

    def keeps(self, batch: Batch) -> np.ndarray:
        hashes, sketch = self.signature.key.hashes(batch.columns), self.signature.learned
        return (hashes == 0) | (sketch.covers(hashes) & ~sketch.holds(hashes))

    def counts(self, batch: Batch) -> np.ndarray:
        """The rows that it knows to be learned, and those that it can answer for."""
        hashes, sketch = self.signature.key.hashes(batch.columns), self.signature.learned
        return np.array([(sketch.holds(hashes) & (hashes != 0)).sum(), sketch.covers(hashes).sum()])


def _tested(model: Ensemble, batch: Batch) -> tuple[float, float, dict[str, float]]:
    few = batch.take(slice(min(_SHUFFLED_ROWS, model.batch_rows)))
    predictions = model.predict(few.columns, len(few))
    spread = 2 * predictions.var(axis=0).sum() or 1
    reliance = {}
    for name in model.predictors:
        moved = model.predict(few.columns | {name: np.roll(few[name], 1)}, len(few)) - predictions
        reliance[name] = float((moved**2).sum(axis=1).mean() / spread)
    batch = batch.take(slice(model.batch_rows))
    losses = row_losses(model.predict(batch.columns, len(batch)), model.target.outcomes(batch.columns))
    return tracking(model, batch), float(losses.mean()), reliance


def summaries(
    names: list[str], clock: str | None, sample: Batch
) -> tuple[Distributions, list[Distributions], np.ndarray]:
    whole = distributions(sample.columns, names)
    if clock is None or not len(rows := np.flatnonzero(np.isfinite(sample[clock]))):
        return whole, [], np.empty(0)
    rows = rows[np.argsort(sample[clock][rows], kind="stable")]
    parts = np.array_split(rows, max(1, min(_PERIODS, len(rows) // 500)))
    times = sample[clock][rows[np.linspace(0, len(rows) - 1, min(_TIMES, len(rows))).astype(int)]]
    return (
        whole,
        [distributions(sample.take(it).columns, names) for it in parts],
        times.real.astype(np.float64),
    )


def _identifying(names: list[str], rows: int, sample: Batch) -> list[Grouping]:
    """Sets of columns with none in common, each just enough to tell the table's rows apart."""
    levels = {name: len(np.unique(value_hashes(sample[name]))) for name in names}
    found: list[Grouping] = []
    key, bits = [], 0.0
    for name in sorted(names, key=lambda name: (-levels[name], name)):
        key.append(name)
        bits += 24 if levels[name] > 0.99 * len(sample) else math.log2(levels[name])
        if bits >= math.log2(rows) + _SPARE_BITS:
            grouping = Grouping(columns=key)
            if len(np.unique(grouping.hashes(sample.columns))) > 0.99 * len(sample):
                found, key, bits = [*found, grouping], [], 0.0
    return found[:_SIGNATURES]


def _sketches(keys: list[Grouping], batch: Batch) -> tuple[Sketch, ...]:
    return tuple(Sketch.of(key.hashes(batch.columns), _SIGNATURE_ROWS) for key in keys)


def _extent(name: str, limit: float, batch: Batch) -> Extent:
    return Extent.of(batch[name][batch[name] <= limit])

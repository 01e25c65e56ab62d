"""Gradient-based sampling for many classes: each class's trees grow on the rows that it still gets wrong.

A row is drawn with a chance that follows its gradient, and weighs the inverse of that chance, so sums keep
their expected values (Ibragimov and Gusev, 2019). The draw comes from the row's key, and lasts for a segment.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import xgboost
from pydantic_core import from_json, to_json
from xgboost import collective

from tallwide.data.batch import transposed
from tallwide.execution.cancelling import check_cancelled
from tallwide.hashing import uniform
from tallwide.learners.trees.duplicates import in_powers_of_two
from tallwide.learners.trees.matrix import Block, using_threads
from tallwide.learners.trees.predictor import load_booster, trees_of
from tallwide.learners.trees.segments import Grower, Segment, margins_of
from tallwide.summaries import summable

MOST_ROUNDS = 16
"""Of one segment. In a longer one, trees go wrong on rows that were left out, and nothing corrects them."""
_ALWAYS_DRAWN = 0.15
"""A gradient that is sure to be drawn, if there is room."""
_LEAST_ROWS, _ROOM = 5_000, 2
"""All the classes' samples together may be `_ROOM` times the block."""
_EVEN_SHARE = 0.2
_FINISHED = 1
"""A class gets no trees while its gradients add up to less than this."""
_CLASSES_AT_ONCE = 24
_RANKS = 12
_PLAIN = {"objective": "reg:squarederror", "base_score": 0.0, "num_class": 0}


@dataclass
class _ClassSample:
    slots: np.ndarray
    """Where its rows' totals are."""
    is_class: np.ndarray
    weights: np.ndarray
    counts: np.ndarray | float
    start: np.ndarray
    """`exp(margin)` when it was drawn."""
    powers: np.ndarray
    """The same, with the trees grown since."""
    matrix: xgboost.QuantileDMatrix
    booster: xgboost.Booster

    def add_tree(self, totals: np.ndarray, index: int) -> np.ndarray:
        """Returns the change in `powers`."""
        shares = (self.powers / np.maximum(totals[self.slots], self.powers)).astype(np.float32)
        pair = shares - self.is_class, np.maximum(shares * (1 - shares), 1e-7)
        gradients, hessians = (summable(it * self.weights) * self.counts for it in pair)
        self.booster.boost(self.matrix, index, grad=gradients, hess=hessians)
        margins = self.booster.predict(self.matrix, output_margin=True, validate_features=False)
        before, self.powers = self.powers, self.start * np.exp(margins.astype(np.float64))
        return (self.powers - before) * (np.asarray(self.counts) > 0)


def grow_on_samples(
    grower: Grower,
    rounds: range,
    block: Block,
    validation: Block | None,
    threads: int,
    stops: Callable[..., bool],
) -> tuple[Segment, int]:
    """As `Grower.grow`, but `stops` is asked only at the end. Also returns the rows that a round visited."""
    parameters, classes = grower.for_xgboost(rounds, block, threads), block.margins.shape[1]
    powers = transposed(block.margins)
    np.exp(np.subtract(powers, powers.max(axis=0), out=powers), out=powers)
    totals = np.zeros(len(block.labels))
    for each in powers:
        totals += each
    # Half the rows have rank 0, a quarter rank 1, and so on. A chance of 2**-n draws those from rank n.
    ranks = np.minimum(-np.log2(uniform(block.keys, "gradient", parameters["seed"])), _RANKS - 1).astype(
        np.uint8
    )
    # Copies of a row that differ in rank join different samples, so each rank keeps a total of its own.
    at_start, totals, visited = totals, np.repeat(totals, _RANKS if block.duplicates else 1), 0
    trees: dict[int, list[Any]] = {}
    # Workers that grow together must keep in step, and XGBoost's channel belongs to one thread.
    alone = not collective.is_distributed()
    own: dict[str, Any] = parameters | _PLAIN | {"nthread": 1 if alone else threads, "eval_metric": "rmse"}
    own["max_cached_hist_node"] = max(2, 2 * own["max_cached_hist_node"] // min(classes, _CLASSES_AT_ONCE))
    with _by_class(threads if alone else 0) as apply, using_threads(threads):
        for group in np.array_split(np.arange(classes), -(-classes // _CLASSES_AT_ONCE)):
            drawn = apply(partial(_draw, block, powers, at_start, ranks, own), group.tolist())
            samples = {at: it for at, (it, _) in zip(group.tolist(), drawn, strict=True) if it}
            visited += sum(size for _, size in drawn)
            for index in range(len(rounds)):
                check_cancelled()
                changes = apply(partial(_ClassSample.add_tree, totals=totals, index=index), samples.values())
                for sample, change in zip(samples.values(), changes, strict=True):
                    # A merged row may be there twice, and must change its total once.
                    totals[sample.slots] += change
            trees |= {at: trees_of(from_json(it.booster.save_raw("json"))) for at, it in samples.items()}
        booster = _joined(trees, len(rounds), parameters, block)
        block.features.add_trees([booster], block.margins)
        if validation:
            validation.matrix.set_base_margin(validation.margins)
            stops(booster, rounds.stop)
            validation.margins = margins_of(booster, validation)
        else:
            stops(booster, rounds.stop)
    return Segment.of(booster), visited


@contextmanager
def _by_class(threads: int) -> Iterator[Callable[..., list[Any]]]:
    """A `map` that gives each position the same thread every time, since XGBoost's caches are by thread."""

    def apply(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return [it.result() for it in [pool.submit(function, it) for pool, it in zip(cycle(pools), items)]]

    with ExitStack() as stack:
        one_thread = partial(xgboost.set_config, nthread=1)
        pools = [stack.enter_context(ThreadPoolExecutor(1, initializer=one_thread)) for _ in range(threads)]
        yield apply if pools else lambda function, items: list(map(function, items))


def _draw(
    block: Block,
    powers: np.ndarray,
    totals: np.ndarray,
    ranks: np.ndarray,
    parameters: dict[str, Any],
    at: int,
) -> tuple[_ClassSample | None, int]:
    """A class's sample, unless it is finished, and about how many rows it has on all workers."""
    duplicates, weights = block.duplicates, 1 if block.weights is None else block.weights
    sizes = summable(np.abs((powers[at] / totals).astype(np.float32) - (block.labels == at)) * weights)
    counted = sizes * duplicates.counts if duplicates else sizes
    held = len(block.keys) if block.weights is None or block.weights.any() else 0
    total, rows = collective.allreduce(np.array([counted.sum(dtype=float), held]), collective.Op.SUM).tolist()
    # The first class always goes on, since a round needs a tree.
    if total < _FINISHED and at:
        return None, 0
    wanted = max(min(total / _ALWAYS_DRAWN, _ROOM * rows / len(powers)), _LEAST_ROWS)
    chances = (sizes + _EVEN_SHARE * total / rows + 1e-30) * (wanted / max(total, 1e-9))
    # The nearest power of two.
    least = (1 - np.frexp(chances * 2**0.5)[1]).clip(0, _RANKS - 1).astype(np.uint8)
    counts: Any = 1.0
    if duplicates:
        hits = np.flatnonzero(ranks >= least[duplicates.standing_for])
        slots, counts = in_powers_of_two(np.bincount(duplicates.standing_for[hits] * _RANKS + ranks[hits]))
    else:
        slots = np.flatnonzero(ranks >= least)
    if not len(slots):
        # A worker with no rows would hang the others.
        slots, counts = np.zeros(1, np.intp), 0.0
    chosen = slots // _RANKS if duplicates else slots
    matrix = block.bins.matrix(list(block.features.at(chosen)), parameters["nthread"])
    matrix.set_label(np.zeros(len(chosen), np.float32))
    booster = xgboost.Booster(parameters | {"seed": (parameters["seed"] + at) % 2**31}, [matrix])
    start, weighed = (
        powers[at, chosen].astype(np.float64),
        np.ldexp(np.broadcast_to(np.float32(weights), len(least))[chosen], least[chosen]),
    )
    sample = _ClassSample(slots, block.labels[chosen] == at, weighed, counts, start, start, matrix, booster)
    return sample, round(min(wanted, rows))


def _joined(
    trees: dict[int, list[Any]], rounds: int, parameters: dict[str, Any], block: Block
) -> xgboost.Booster:
    """One model of all classes, in XGBoost's JSON."""
    whole = from_json(xgboost.Booster(parameters, [block.bins.reference]).save_raw("json"))
    model = whole["learner"]["gradient_booster"]["model"]
    ordered = (own[index] for index in range(rounds) for own in trees.values())
    model["trees"] = [tree | {"id": number} for number, tree in enumerate(ordered)]
    model["tree_info"] = list(trees) * rounds
    model["iteration_indptr"] = [len(trees) * index for index in range(rounds + 1)]
    model["gbtree_model_param"]["num_trees"] = str(len(trees) * rounds)
    booster = load_booster(to_json(whole), parameters["nthread"])
    booster.set_param({name: it for name, it in parameters.items() if name == "eval_metric"})
    return booster

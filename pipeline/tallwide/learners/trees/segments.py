"""Growing a segment, which is a run of trees, on the block of rows that a worker holds."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost

from tallwide.execution.cancelling import check_cancelled
from tallwide.hashing import salt, uniform
from tallwide.learners.links import Link
from tallwide.learners.trees.matrix import Block, using_threads
from tallwide.learners.trees.predictor import load_booster
from tallwide.summaries import summable

_HISTOGRAM_BYTES = 70_000_000
_OF_METRICS = ("eval_metric", "huber_slope", "quantile_alpha")


@dataclass(frozen=True)
class Segment:
    trees: bytes
    rounds: int
    gains: list[float]
    """How much each feature lowered the training loss."""

    @classmethod
    def of(cls, booster: xgboost.Booster) -> "Segment":
        gains = booster.get_score(importance_type="total_gain")
        by_feature = [float(np.sum(gains.get(f"f{it}", 0))) for it in range(booster.num_features())]
        return cls(bytes(booster.save_raw()), booster.num_boosted_rounds(), by_feature)

    def first(self, rounds: int) -> "Segment":
        return self if rounds >= self.rounds else Segment.of(load_booster(self.trees)[:rounds])

    def to_checkpoint(self, state: Any = None) -> bytes:
        return json.dumps([self.rounds, self.gains, state]).encode() + b"\n" + self.trees

    @classmethod
    def from_checkpoint(cls, content: bytes) -> tuple["Segment", Any]:
        header, _, trees = content.partition(b"\n")
        rounds, gains, state = json.loads(header)
        return cls(trees, rounds, gains), state


@dataclass(frozen=True)
class Grower:
    parameters: dict[str, Any]
    link: Link | None
    """With a link the gradients are ours, rounded so that no order of rows or workers changes their sums."""
    seed: int
    boosting: bool = True
    """Otherwise every tree fits the outcome afresh, as in a forest."""

    def grow(
        self,
        rounds: range,
        block: Block,
        validation: Block | None,
        threads: int,
        stops: Callable[[xgboost.Booster, int], bool] = lambda booster, rounds: False,
    ) -> Segment:
        """Moves the blocks' margins on. `stops` is asked after each round, with the rounds so far."""
        held = [block] if validation is None else [block, validation]
        for each in held:
            each.matrix.set_base_margin(each.margins)
        parameters = self.for_xgboost(rounds, block, threads)
        with using_threads(threads):
            booster = xgboost.Booster(parameters, [it.matrix for it in held])
            for index in range(len(rounds)):
                check_cancelled()
                self._add_round(booster, block, index, parameters["seed"])
                if stops(booster, rounds[index] + 1):
                    break
            for each in held if self.boosting else []:
                each.margins = margins_of(booster, each)
        return Segment.of(booster)

    def for_xgboost(self, rounds: range, block: Block, threads: int) -> dict[str, Any]:
        # A node's histogram takes 16 bytes a bin. One that is not kept is summed again, to the same values.
        cached = max(2, _HISTOGRAM_BYTES // (16 * block.bins.total))
        ours = {"nthread": threads, "max_bin": block.bins.max_bin, "max_cached_hist_node": cached}
        # XGBoost would sample rows by position, which depends on the files and the workers.
        seed = int(salt(self.seed, rounds.start) % np.uint64(2**31))
        return self.parameters | ours | {"subsample": 1.0, "seed": seed, "seed_per_iteration": True}

    def _add_round(self, booster: xgboost.Booster, block: Block, index: int, seed: int) -> None:
        weights = block.weights
        if (share := self.parameters.get("subsample", 1.0)) < 1:
            drawn = (uniform(block.keys, "subsample", seed, index) < share).astype(np.float32)
            weights = drawn if weights is None else drawn * weights
        if self.link is None:
            if share < 1:
                block.matrix.set_weight(weights)
            booster.update(block.matrix, index)
            return
        margins = margins_of(booster, block) if self.boosting and index else block.margins
        gradients, hessians = self.link.gradients(margins, block.labels)
        if weights is not None:
            gradients, hessians = gradients * weights[:, None], summable(hessians * weights[:, None])
        elif self.link.kind != "identity":
            hessians = summable(hessians)
        gradients = summable(gradients)
        if block.duplicates:
            gradients, hessians = (it * block.duplicates.counts[:, None] for it in (gradients, hessians))
        booster.boost(block.matrix, index, grad=gradients, hess=hessians)

    def evaluate(self, booster: xgboost.Booster, rows: Block) -> tuple[str, float]:
        """XGBoost's metric and its value. One such as MAPE needs the target's own units, not the scaled."""
        link, metric = self.link, self.parameters.get("eval_metric")
        matrix: xgboost.DMatrix = rows.matrix
        if link and (link.kind == "log" or (link.kind == "identity" and metric not in (None, "rmse", "mae"))):
            predictions, blank = link.predictions(margins_of(booster, rows)), np.zeros((len(rows.keys), 1))
            matrix = xgboost.DMatrix(
                blank, rows.outcomes, weight=rows.weights, base_margin=predictions, nthread=1
            )
            # Some releases cannot predict before the first tree, so it gets one that adds nothing.
            options = {"learning_rate": 0, "base_score": 0.5, "nthread": 1, "verbosity": 0}
            options |= {it: self.parameters[it] for it in _OF_METRICS if it in self.parameters}
            booster = xgboost.train(options, xgboost.DMatrix(blank[:1], [0], nthread=1), 1)
        name, _, value = booster.eval(matrix).rpartition("eval-")[2].rpartition(":")
        return name, float(value)


def margins_of(booster: xgboost.Booster, block: Block) -> np.ndarray:
    return booster.predict(block.matrix, output_margin=True, strict_shape=True, validate_features=False)

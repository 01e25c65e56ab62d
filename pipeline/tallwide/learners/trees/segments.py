"""Growing a run of trees on the block that a worker holds."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import xgboost

from tallwide.execution.checkpoints import Checkpoints
from tallwide.hashing import salt, uniform
from tallwide.learners.links import Link
from tallwide.learners.stopping import Stopping
from tallwide.learners.trees.matrix import Block, using_threads
from tallwide.summaries import summable


@dataclass(frozen=True)
class Growth:
    parameters: dict[str, Any]
    link: Link | None
    """With a link the gradients are ours, rounded so that no order of rows or workers changes their sums."""
    seed: int
    first_round: int
    rounds: int
    stopping: Stopping | None
    boosting: bool = True
    """Otherwise every tree fits the outcome afresh, as in a forest."""
    seconds: float = math.inf
    shapes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The parameters to change for each shape that `stopping` may ask for."""

    @property
    def metric(self) -> dict[str, Any]:
        """Of the user's metrics the last decides, as in XGBoost's own early stopping."""
        listed = np.atleast_1d(self.parameters.get("eval_metric", [])).tolist()
        return {"eval_metric": listed[-1]} if listed else {}


@dataclass(frozen=True)
class Grown:
    segment: bytes
    rounds: int
    stopping: Stopping | None
    gains: dict[int, float]

    def save(self, checkpoints: Checkpoints | None, step: int) -> None:
        if checkpoints:
            about = {
                "rounds": self.rounds,
                "stopping": self.stopping and asdict(self.stopping),
                "gains": list(self.gains.items()),
            }
            checkpoints.write(json.dumps(about).encode() + b"\n" + self.segment, "step", step)

    @classmethod
    def saved(cls, checkpoints: Checkpoints | None, step: int) -> "Grown | None":
        if not (content := checkpoints and checkpoints.read("step", step)):
            return None
        header, _, segment = content.partition(b"\n")
        about = json.loads(header)
        return cls(
            segment,
            about["rounds"],
            about["stopping"] and Stopping(**about["stopping"]),
            dict(about["gains"]),
        )


def grow(
    growth: Growth,
    block: Block,
    validation: Block | None,
    threads: int,
    watch: Callable[[np.ndarray], None] = lambda margins: None,
) -> Grown:
    """Moves the blocks' margins on. `watch` sees the training margins before each round."""
    with using_threads(threads):
        return _grow(growth, block, validation, threads, watch)


def _grow(
    growth: Growth, block: Block, validation: Block | None, threads: int, watch: Callable[[np.ndarray], None]
) -> Grown:
    held = [block] if validation is None else [block, validation]
    for each in held:
        each.matrix.set_base_margin(each.margins)
    parameters = growth.parameters | growth.metric | {"nthread": threads, "max_bin": block.max_bin}
    # XGBoost would sample rows by position, which depends on the files and the workers.
    share = parameters.pop("subsample", 1.0)
    seed = int(salt(growth.seed, growth.first_round) % np.uint64(2**31))
    booster = xgboost.Booster(
        parameters | {"seed": seed, "seed_per_iteration": True}, [it.matrix for it in held]
    )
    stopping, started = growth.stopping, time.monotonic()
    rounds, shape = 0, None
    while rounds < growth.rounds and not (stopping and stopping.done):
        if stopping and stopping.shape and stopping.shape != shape:
            booster.set_param(growth.shapes[shape := stopping.shape])
        weights = block.weights
        if share < 1:
            drawn = (uniform(block.keys, "subsample", seed, rounds) < share).astype(np.float32)
            weights = drawn if weights is None else drawn * weights
        if growth.link is None:
            if share < 1:
                block.matrix.set_weight(weights)
            booster.update(block.matrix, rounds)
        else:
            margins = margins_of(booster, block) if growth.boosting and rounds else block.margins
            watch(margins)
            gradients, hessians = growth.link.gradients(margins, block.labels)
            if weights is not None:
                gradients, hessians = gradients * weights[:, None], summable(hessians * weights[:, None])
            elif growth.link.kind != "identity":
                hessians = summable(hessians)
            booster.boost(block.matrix, rounds, grad=summable(gradients), hess=hessians)
        rounds += 1
        if stopping and validation and (growth.first_round + rounds) % stopping.stride == 0:
            stopping = stopping.after(growth.first_round + rounds, evaluate(growth, booster, validation))
        if growth.seconds < math.inf and _any_worker(time.monotonic() - started > growth.seconds):
            break
    for each in held if growth.boosting else []:
        each.margins = margins_of(booster, each)
    gains = {
        int(name[1:]): float(np.sum(gain))
        for name, gain in booster.get_score(importance_type="total_gain").items()
    }
    return Grown(bytes(booster.save_raw()), rounds, stopping, gains)


def evaluate(growth: Growth, booster: xgboost.Booster, rows: Block) -> str:
    """XGBoost's line for the metric. One such as MAPE needs the target's own units, not the scaled ones."""
    link = growth.link
    if not link or link.kind != "identity" or growth.metric.get("eval_metric") in (None, "rmse", "mae"):
        return booster.eval(rows.matrix)
    assert rows.outcomes is not None
    predictions, blank = link.predictions(margins_of(booster, rows)), np.zeros((len(rows.labels), 1))
    matrix = xgboost.DMatrix(blank, rows.outcomes, weight=rows.weights, base_margin=predictions, nthread=1)
    # Some releases cannot predict before the first tree, so it gets one that adds nothing.
    options = {
        name: it for name, it in growth.parameters.items() if name in ("huber_slope", "quantile_alpha")
    }
    options |= growth.metric | {"learning_rate": 0, "base_score": 0.5, "nthread": 1, "verbosity": 0}
    return xgboost.train(options, xgboost.DMatrix(blank[:1], [0], nthread=1), 1).eval(matrix)


def total_gains(grown: list[Grown], features: int) -> np.ndarray:
    gains = np.zeros(features)
    for each in grown:
        gains[list(each.gains)] += list(each.gains.values())
    return gains


def shortened(segment: bytes, rounds: int) -> bytes:
    return bytes(xgboost.Booster(model_file=bytearray(segment))[:rounds].save_raw())


def _any_worker(condition: bool) -> bool:
    """Workers must all stop at the same round."""
    return bool(xgboost.collective.allreduce(np.array([condition], np.int32), xgboost.collective.Op.MAX)[0])


def margins_of(booster: xgboost.Booster, block: Block) -> np.ndarray:
    return booster.predict(block.matrix, output_margin=True, strict_shape=True, validate_features=False)

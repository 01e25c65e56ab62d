"""Refusing a job whose block of rows cannot fit in the workers' memory."""

import math

from dask.utils import format_bytes

from tallwide.errors import InputError
from tallwide.execution.memory import more_memory
from tallwide.execution.workers import Workers
from tallwide.learners import learner
from tallwide.learners.trees.parameters import needs_one_worker, xgboost_parameters
from tallwide.learners.trees.schedule import total_rounds
from tallwide.settings.schema import Settings
from tallwide.sizes import IDLE_WORKER_BYTES, block_row_bytes, block_rows


def check_memory(settings: Settings, workers: Workers, rows: int, features: int, classes: int) -> None:
    """Refuses a job whose block cannot fit. The estimate errs low, so that no job that fits is refused."""
    rows *= 1 + settings.augment.copies
    depth = xgboost_parameters(settings.model).get("max_depth", 6)
    block = settings.train.block_rows or block_rows(features, classes)
    held = rows / math.ceil(rows / block) if learner(settings.model.kind).for_trees else 1
    rounds = settings.model.rounds or total_rounds(settings.model.schedule or []) or rows
    if settings.train.rows == "all" and rounds < (blocks := math.ceil(rows / block)):
        raise InputError(
            f"train.rows = 'all' needs a tree for each of {blocks:,} blocks, and there are {rounds} rounds. "
            "Raise model.rounds or train.block_rows."
        )
    alone = needs_one_worker(xgboost_parameters(settings.model))
    infos = workers.infos[: 1 if alone else settings.cluster.tree_workers]
    threads = sum(worker.threads for worker in infos)
    # A histogram has 16 bytes for each bin of each node; deep levels are seldom full.
    histograms = 16 * 64 * features * min(2 ** (depth - 1), held / 200)
    for worker in infos:
        per_row = block_row_bytes(features, classes) * worker.threads / threads
        fixed = IDLE_WORKER_BYTES + histograms
        limit = 0.95 * (worker.memory_limit or math.inf)
        if fixed + held * per_row <= limit:
            continue
        fitting = int(0.7 * (limit - fixed) / per_row) // 1000 * 1000
        cure = (
            f"{',' if alone else ', add workers,'} or set train.block_rows to {fitting} or less"
            if fitting > 0
            else ""
        )
        if histograms > IDLE_WORKER_BYTES / 2:
            cure += ", or lower model.max_depth"
        raise InputError(
            f"This job needs at least {format_bytes(int((fixed + held * per_row) / 0.95))} on each worker, "
            f"and they have {format_bytes(worker.memory_limit or 0)}. "
            f"{more_memory(workers.ours).capitalize()}{cure}."
        )

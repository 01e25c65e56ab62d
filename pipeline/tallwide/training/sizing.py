"""How much fits in memory. Sizes come from the data and the settings, never from the cluster."""

import math

from dask.utils import format_bytes

from tallwide.errors import InputError
from tallwide.learners import learner
from tallwide.learners.parameters import user_parameters
from tallwide.settings.schema import Settings
from tallwide.team import Member

_BLOCK_BYTES = 400e6
_MOST_BLOCK_ROWS = 2_500_000
_IDLE_WORKER_BYTES = 260e6
_GATHERED_CELLS = 6_000_000
_GATHERED_ROWS = 120_000


def row_bytes(features: int, classes: int) -> int:
    """XGBoost keeps each binned value twice, and several numbers for each row and output."""
    return 2 * features + 32 + 40 * (classes if classes > 2 else 1)


def block_rows(features: int, classes: int) -> int:
    return min(_MOST_BLOCK_ROWS, int(_BLOCK_BYTES // row_bytes(features, classes)))


def gathered_rows(columns: int) -> int:
    """The most rows that one fit takes into a worker's memory, rather than run across the cluster."""
    return max(2_000, min(_GATHERED_ROWS, _GATHERED_CELLS // columns))


def side_by_side_rows(columns: int) -> int:
    """The same when there are other fits to keep the other workers busy."""
    return 2 * gathered_rows(columns)


def check_memory(settings: Settings, members: list[Member], rows: int, features: int, classes: int) -> None:
    """Refuses a job whose block cannot fit. The estimate errs low, so that no job that fits is refused."""
    rows *= 1 + settings.augment.copies
    depth = user_parameters(settings.model).get("max_depth", 6)
    block = settings.train.block_rows or block_rows(features, classes)
    held = (
        1
        if not learner(settings.model.kind).for_trees
        else rows / min(math.ceil(rows / block), settings.model.rounds or rows)
    )
    threads = sum(member.threads for member in members)
    # A histogram has 16 bytes for each bin of each node; deep levels are seldom full.
    histograms = 16 * 64 * features * min(2 ** (depth - 1), held / 200)
    for member in members:
        per_row = row_bytes(features, classes) * member.threads / threads
        fixed = _IDLE_WORKER_BYTES + histograms
        limit = 0.95 * (member.memory_limit or math.inf)
        if fixed + held * per_row <= limit:
            continue
        fitting = int(0.7 * (limit - fixed) / per_row) // 1000 * 1000
        cure = f", add workers, or set train.block_rows to {fitting} or less" if fitting > 0 else ""
        if histograms > _IDLE_WORKER_BYTES / 2:
            cure += ", or lower model.max_depth"
        raise InputError(
            f"This job needs at least {format_bytes(int((fixed + held * per_row) / 0.95))} on each worker, "
            f"and they have {format_bytes(member.memory_limit or 0)}. "
            f"Raise cluster.memory_limit (--memory-limit){cure}."
        )

"""How many rows are in memory at once. Each size follows from a row's bytes, never from the cluster."""

CELL_BYTES = 8
BATCH_BYTES = 16_000_000
IN_PROCESS_CELLS = 125_000_000
"""A larger table takes so long that a cluster's start hardly counts."""
IDLE_WORKER_BYTES = 260_000_000
_LEAST_BATCH_ROWS, _MOST_BATCH_ROWS = 16, 250_000
_BLOCK_BYTES, MOST_BLOCK_ROWS = 400_000_000, 3_000_000
ROUNDS_PER_BLOCK = 25
"""The most that boosting grows on one block before it moves to the next."""
_GATHERED_BYTES, _MOST_GATHERED_ROWS = 48_000_000, 120_000
_COPIES_OF_OUTPUTS = 3
"""Margins, probabilities and their losses are alive together."""


def rows_in_batch(row_bytes: float) -> int:
    return int(max(_LEAST_BATCH_ROWS, min(BATCH_BYTES // max(row_bytes, 1), _MOST_BATCH_ROWS)))


def batch_rows(columns: int, classes: int = 0) -> int:
    """Of plain arrays. Past a thousand rows, the work for each column no longer shows."""
    return max(1_000, rows_in_batch(CELL_BYTES * (columns + _COPIES_OF_OUTPUTS * classes)))


def block_row_bytes(features: int, classes: int, sampled: bool = False) -> int:
    """XGBoost keeps each binned value twice, and several numbers for each row and output."""
    if sampled:
        return 2 * features + 160 + 12 * classes
    return 2 * features + 32 + 40 * (classes if classes > 2 else 1)


def block_rows(features: int, classes: int, sampled: bool = False) -> int:
    return min(MOST_BLOCK_ROWS, _BLOCK_BYTES // block_row_bytes(features, classes, sampled))


def gathered_rows(columns: int) -> int:
    """The most rows that one fit takes into a worker's memory, rather than run across the cluster."""
    return max(2_000, min(_MOST_GATHERED_ROWS, _GATHERED_BYTES // (CELL_BYTES * columns)))

"""The bytes and messages that each tree costs as workers grow, and a projection from them. Needs Linux.

Loopback's counters are read around two fits that differ only in their number of trees.
"""

import argparse
import math
import tempfile
from pathlib import Path

import psutil

from hosts import Hosts
from measure import DEFAULT_FOLDER, PLAIN, record, tallwide
from tables import write_table

_ROWS, _FEW, _MANY = 1_000_000, 10, 60
_PROJECTED_ROWS, _BYTES_PER_SECOND, _LATENCY_SECONDS = 100_000_000, 10e9 / 8, 1e-4


def traffic(data: Path, workers: int, rounds: int) -> tuple[float, float, float]:
    settings = {"model_rounds": rounds, **PLAIN, "importance_columns": 0, "split_test": 0}
    # Not a local cluster, where one worker would grow the trees.
    with tempfile.TemporaryDirectory() as folder, Hosts(Path(folder), workers) as hosts:
        before = psutil.net_io_counters(pernic=True)["lo"]
        run = tallwide("train", data, "--target=y", "--drop=split", *hosts.flags, **settings)
        after = psutil.net_io_counters(pernic=True)["lo"]
    return run.seconds, after.bytes_sent - before.bytes_sent, after.packets_sent - before.packets_sent


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="where generated tables are kept")
    data, rows = write_table("mixed", _ROWS, parser.parse_args().folder / f"mixed-{_ROWS}"), []
    for workers in (1, 2, 4):
        few, many = (traffic(data, workers, rounds) for rounds in (_FEW, _MANY))
        seconds, sent, packets = (
            (more - less) / (_MANY - _FEW) for less, more in zip(few, many, strict=True)
        )
        rows.append(
            {
                "kind": "measured",
                "workers": workers,
                "rows": _ROWS,
                "seconds_a_tree": seconds,
                "mb_a_worker": sent / workers / 1e6,
                "packets_a_worker": packets / workers,
            }
        )
    # A ring all-reduce moves 2 (w - 1) / w of the histograms through each worker, in 2 (w - 1) steps a level.
    histograms, levels = rows[-1]["mb_a_worker"] / (2 * 3 / 4), 6 + 1
    for workers in (1, 10, 100):
        megabytes, steps = histograms * 2 * (workers - 1) / workers, levels * 2 * (workers - 1)
        computing = rows[0]["seconds_a_tree"] * _PROJECTED_ROWS / _ROWS / workers
        seconds = math.fsum([computing, 1e6 * megabytes / _BYTES_PER_SECOND, steps * _LATENCY_SECONDS])
        rows.append(
            {
                "kind": "projected",
                "workers": workers,
                "rows": _PROJECTED_ROWS,
                "seconds_a_tree": seconds,
                "mb_a_worker": megabytes,
                "ring_steps": steps,
            }
        )
    record("scale_out", rows)

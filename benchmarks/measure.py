"""Running one command, and watching its time and memory."""

import json
import math
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

HERE = Path(__file__).parent
PLAIN = {"model_trend": False, "model_crosses": [], "train_predictors": "all", "train_rows": "all"}
"""No pilots and no shortcuts, for timing the same trees as a peer's."""
DEFAULT_FOLDER = Path(tempfile.gettempdir()) / "tallwide-benchmarks"


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mb: float
    """Of the largest single process."""
    processes: int
    result: dict[str, Any]
    client_mb: float = math.nan
    scheduler_mb: float = math.nan


def measure(*arguments: object, limit: float = math.inf) -> Run:
    """Runs Python with these arguments. The command must print one JSON object last.

    One that outlasts `limit` seconds is stopped, and has an empty result.
    """
    peaks: dict[int, int] = {}
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=output, stderr=log)
        while True:
            with suppress(psutil.Error):
                for each in [process, *process.children(recursive=True)]:
                    peaks[each.pid] = max(peaks.get(each.pid, 0), _peak_bytes(each))
            if time.perf_counter() - started > limit:
                for each in [*process.children(recursive=True), process]:
                    with suppress(psutil.Error):
                        each.kill()
                process.wait()
                return Run(limit, max(peaks.values()) / 1e6, len(peaks), {})
            with suppress(psutil.TimeoutExpired):
                code = process.wait(0.2)
                break
        seconds = time.perf_counter() - started
        output.seek(0)
        log.seek(0)
        if code:
            sys.stderr.write(log.read())
            raise subprocess.CalledProcessError(code, process.args)
        printed = "\n" + output.read()
    # The client starts the scheduler before any other process.
    first = [peak / 1e6 for peak in peaks.values()][:2]
    return Run(
        seconds, max(peaks.values()) / 1e6, len(peaks), json.loads(printed[printed.rindex("\n{") :]), *first
    )


def _peak_bytes(process: psutil.Process) -> int:
    """Linux keeps the true peak; elsewhere polling has to do."""
    with suppress(OSError, IndexError):
        return 1024 * int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
    return process.memory_info().rss


def tallwide(*arguments: object, out: str | None = None, **settings: object) -> Run:
    """A keyword such as `model_rounds=200` becomes `--set model.rounds=200`."""
    sets = [f"--set={name.replace('_', '.', 1)}={value}" for name, value in settings.items()]
    with tempfile.TemporaryDirectory() as folder:
        return measure("-m", "tallwide", *arguments, *sets, "--json", "--out", out or Path(folder) / "out")


def loss_of(run: Run) -> float:
    return next(iter(run.result["metrics"].values()))


def record(name: str, rows: list[dict[str, Any]]) -> None:
    """Prints the figures and replaces benchmarks/results/NAME.csv."""
    import pandas as pd

    frame = pd.DataFrame(rows)
    (HERE / "results").mkdir(exist_ok=True)
    frame.to_csv(HERE / "results" / f"{name}.csv", index=False, float_format="%.5g")
    print(frame.to_string(index=False))

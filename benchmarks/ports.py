"""Which ports a default `train` listens on, and for how long."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from measure import DEFAULT_FOLDER, record
from tables import write_table

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="where generated tables are kept")
    data, seconds, most = (
        write_table("mixed", 1_000_000, parser.parse_args().folder / "mixed-1000000"),
        Counter(),
        Counter(),
    )
    with tempfile.TemporaryDirectory() as scratch:
        line = [sys.executable, "-m", "tallwide", "train", data, "--target=y", "--out", f"{scratch}/m"]
        job, started = psutil.Popen(line, stdout=subprocess.DEVNULL), (last := time.monotonic())
        while job.poll() is None:
            time.sleep(0.1)
            listening = Counter()
            with suppress(psutil.Error):
                for process in [job, *job.children(recursive=True)]:
                    role = (
                        "client"
                        if process == job
                        else "scheduler"
                        if process.ppid() == job.pid
                        else "workers"
                    )
                    listening.update(
                        (role, it.laddr.ip) for it in process.net_connections() if it.status == "LISTEN"
                    )
            seconds.update(dict.fromkeys(listening, time.monotonic() - last))
            last, most = time.monotonic(), most | listening
    record(
        "ports",
        [
            {
                "process": role,
                "address": ip,
                "most_ports": most[role, ip],
                "seconds": it,
                "of": last - started,
            }
            for (role, ip), it in seconds.items()
        ],
    )

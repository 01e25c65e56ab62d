"""`compare` and `study size` on real tables, against loops over LightGBM and scikit-learn."""

import argparse
import json
import os
from pathlib import Path

from measure import DEFAULT_FOLDER, HERE, loss_of, measure, record, tallwide
from peers.by_loop import LEARNERS, SIZES
from race import flags_for, table_of

JOBS = {
    "compare": (["compare"], {"compare_candidates": json.dumps(LEARNERS)}),
    "size": (["study", "size"], {"study_rows": SIZES, "study_repeats": 1, "study_predictors": "all"}),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="holds the public tables, in data/ and large/")
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER)
    given, rows = parser.parse_args(), []
    os.environ["PYTHONPATH"] = str(HERE)
    for name in ("hflights", "weather_aus"):
        data, target, classify = table_of(name, given.shared, given.folder, 2)
        for job, (command, settings) in JOBS.items():
            ours = tallwide(*command, *flags_for(data, target, classify), **settings)
            loop = measure("-m", "peers.by_loop", job, data, "--target", target, *["--classify"] * classify)
            times = {"seconds": ours.seconds, "loop": loop.seconds, "speed": loop.seconds / ours.seconds}
            losses = {"loss_ratio": loss_of(ours) / loop.result["loss"]} if loop.result else {}
            rows.append({"job": job, "table": name, **times, **losses})
    record("loops", rows)

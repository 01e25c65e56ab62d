"""Each automatic mechanism turned off in turn, on tables where it is at work."""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

from measure import DEFAULT_FOLDER, HERE, Run, loss_of, measure, record
from race import flags_for, table_of

_TREES = "tallwide.learners.trees"
# A setting, or for what has none a line of Python, and the tables.
MECHANISMS = {
    "crosses": ("model.crosses=[]", "hflights weather_aus nyc_green_taxi"),
    "tree sizes": ("model.tree_sizes=false", "hflights nyc_green_taxi rules"),
    "gradient sampling": ("model.gradient_sampling=false", "kdd99_10pct"),
    "finished classes": (f"import {_TREES}.sampling as it; it._FINISHED = 0", "kdd99_10pct"),
    "duplicates as weights": (f"import {_TREES}.duplicates as it; it._WORTH_MERGING = 1", "military"),
    "trend": ("model.trend=false", "hflights mixed"),
    "screening": ("train.predictors=all", "mixed wide"),
    "downsampling": ("train.majority=false", "rare"),
}


def train_without(change: str, table: tuple[Path, str, bool]) -> Run:
    """These tables train in the calling process, where a line of Python can reach the workers."""
    is_python = change.startswith("import")
    start = "from tallwide.execution.imports import import_xgboost_lightly as start; start()"
    program = f"{start}; {change if is_python else 'pass'}; from tallwide.cli.main import run; run()"
    with tempfile.TemporaryDirectory() as folder:
        more = ["--json", "--out", Path(folder) / "out", *["--set", change] * bool(change and not is_python)]
        return measure("-c", program, "train", *flags_for(*table), *more)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="holds the public tables, in data/ and large/")
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--only", nargs="+", default=list(MECHANISMS), choices=MECHANISMS)
    given, defaults, saved = parser.parse_args(), {}, HERE / "results" / "ablation.csv"
    # The other mechanisms keep their rows.
    earlier = pd.read_csv(saved).to_dict("records") if saved.exists() else []
    rows = [it for it in earlier if it["without"] in MECHANISMS.keys() - given.only]
    for mechanism in given.only:
        change, names = MECHANISMS[mechanism]
        for name in names.split():
            table = table_of(name, given.shared, given.folder, given.seed)
            if name not in defaults:
                defaults[name] = (run := train_without("", table)).seconds, loss_of(run)
            (seconds, loss), run = defaults[name], train_without(change, table)
            ratios = {"time_ratio": run.seconds / seconds, "loss_ratio": loss_of(run) / loss}
            rows.append(
                {"without": mechanism, "table": name, "seconds": run.seconds, "loss": loss_of(run), **ratios}
            )
        record("ablation", rows)

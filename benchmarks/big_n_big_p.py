"""The figures of section 20.6: loss and run time against rows, predictors and workers."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import tallwide
from measure import DEFAULT_FOLDER, HERE, record
from tables import write_table
from tallwide.demo import WEATHER, write_flights
from tallwide.report.html import as_svg
from tallwide.report.plots import log_axis


def draw(points: pd.DataFrame, timings: pd.DataFrame, canvas: Figure) -> None:
    canvas.set_size_inches(11, 5.4)
    for panels, (name, table) in zip(canvas.subplots(2, 4), points.groupby("table"), strict=True):
        for model, each in table.assign(work=table.seconds * table.threads).groupby("model"):
            by_rows, subsets = each[each.axis == "rows"], each[each.axis == "random"]
            subsets = pd.concat([it[it.rows == subsets.rows.max()] for it in (subsets, by_rows)])
            panels[0].plot(by_rows.rows, by_rows.loss, "o-", label=model)
            panels[1].plot(subsets.predictors, subsets.loss, "o-")
            panels[2].plot(by_rows.rows, by_rows.work, "o-")
        own = timings[timings.table == name]
        panels[3].bar(own.workers.astype(str), own.seconds)
        log_axis(panels[0], "x", "rows")
        log_axis(panels[2], "x", "rows")
        log_axis(panels[2], "y", "thread-seconds a fit")
        panels[0].set_ylabel(f"{name}: RMSE")
        panels[0].legend()
        panels[1].set(xlabel="predictors, drawn at random", ylabel="RMSE")
        panels[3].set(xlabel="workers", ylabel="seconds for 100 trees")


def main(folder: Path, scheduler: str | None, rows: int, workers: list[int], scratch: Path) -> None:
    write_flights(scratch / "flights")
    tables = {
        "flights": (scratch / "flights", "arr_delay", {"data.groups": {"weather": WEATHER}}),
        "generated, floor 1": (
            write_table("mixed", rows, folder / f"mixed-{rows}"),
            "y",
            {"split_column": "split"},
        ),
    }
    points, timings, verdicts = [], [], []
    for name, (data, target, settings) in tables.items():
        study = tallwide.study.size(data, target, scheduler=scheduler, **settings)
        points.append(study.to_frame().assign(table=name))
        verdicts.append(
            {
                "table": name,
                "verdict": study.verdict,
                **{f"{axis}_gain": it["gain"] for axis, it in study.doubling.items()},
                **{f"{axis}_exponent": it for axis, it in study.time_exponents.items()},
            }
        )
        for count in workers:
            cluster = {"scheduler": scheduler} if scheduler else {"cluster": {"workers": count, "threads": 1}}
            trained = tallwide.train(
                data,
                target,
                model={"rounds": 100, "trend": False, "crosses": []},
                train={"predictors": "all", "rows": "all"},
                **cluster,
                **settings,
            )
            timings.append({"table": name, "workers": count, "seconds": trained.seconds})
    record("big_n_big_p", verdicts)
    (HERE / "results" / "big_n_big_p.svg").write_bytes(
        as_svg(partial(draw, pd.concat(points), pd.DataFrame(timings)))
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--folder", type=Path, default=DEFAULT_FOLDER, help="for tables; a cluster must see it too"
    )
    parser.add_argument("--scheduler", help="a running cluster; give its size as --workers")
    parser.add_argument("--rows", type=int, default=250_000)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    given = parser.parse_args()
    given.folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=given.folder) as temporary:
        main(**vars(given), scratch=Path(temporary))

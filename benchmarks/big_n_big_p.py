"""The figures of section 20.6: loss and run time against rows, predictors and workers."""

import argparse
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import tallwide
from measure import HERE, record
from real_tables import REAL_TABLES
from tallwide.report.html import as_svg
from tallwide.report.plots import log_axis, model_colour
from tallwide.settings.losses import loss_label

_TABLES = ("nyc_green_taxi", "flights_3m", "nba_shots")


def draw(points: pd.DataFrame, timings: pd.DataFrame, canvas: Figure) -> None:
    canvas.set_size_inches(11, 2.7 * len(_TABLES))
    for panels, (name, table) in zip(canvas.subplots(len(_TABLES), 4), points.groupby("table"), strict=True):
        for model, each in table[table.axis == "rows"].groupby("model"):
            panels[0].plot(each.rows, each.loss, "o-", label=model, color=model_colour(model))
            panels[2].plot(each.rows, each.seconds * each.threads, "o-", color=model_colour(model))
        model = table.best_model.iloc[0]
        largest = table[(table.model == model) & (table.rows == table.rows.max())].sort_values("predictors")
        panels[1].plot(largest.predictors, largest.loss, "s-", color=model_colour(model))
        own = timings[timings.table == name]
        panels[3].bar(own.workers.astype(str), own.seconds)
        log_axis(panels[0], "x", "rows")
        log_axis(panels[2], "x", "rows")
        log_axis(panels[2], "y", "thread-seconds a fit")
        panels[0].set_ylabel(f"{name}: {loss_label(table.metric.iloc[0])}")
        panels[0].legend()
        panels[1].set(xlabel=f"best predictors, at {table.rows.max():,} rows")
        panels[3].set(xlabel="workers", ylabel="seconds for 100 trees")


def main(large: str, scheduler: str | None, workers: list[int]) -> None:
    points, timings, verdicts = [], [], []
    for name in _TABLES:
        data, table = f"{large}/{name}.parquet", REAL_TABLES[name]
        job = {"target": table.target, "drop": table.dropped.split()}
        study = tallwide.study.size(data, **job, scheduler=scheduler)
        points.append(study.to_frame().assign(table=name, metric=study.metric, best_model=study.best_model))
        verdict = {
            "table": name,
            "rows": study.verdict_rows,
            "verdict": study.verdict,
            "next_rows_gain": study.doubling["rows"]["next_gain"],
            **{f"{axis}_gain": it["gain"] for axis, it in study.doubling.items()},
            **{f"{axis}_exponent": it for axis, it in study.time_exponents.items()},
            "study_seconds": study.seconds,
        }
        for count in workers:
            cluster = {"scheduler": scheduler} if scheduler else {"cluster": {"workers": count, "threads": 1}}
            model, train = (
                {"rounds": 100, "trend": False, "crosses": []},
                {"predictors": "all", "rows": "all"},
            )
            seconds = tallwide.train(data, **job, model=model, train=train, **cluster).seconds
            timings.append({"table": name, "workers": count, "seconds": seconds})
            verdict[f"seconds_on_{count}"] = seconds
        verdicts.append(verdict)
    record("big_n_big_p", verdicts)
    Path(HERE, "results", "big_n_big_p.svg").write_bytes(
        as_svg(partial(draw, pd.concat(points), pd.DataFrame(timings)))
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("large", help="the folder or URL of the large tables; a cluster must see it too")
    parser.add_argument("--scheduler", help="a running cluster; give its size as --workers")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    main(**vars(parser.parse_args()))

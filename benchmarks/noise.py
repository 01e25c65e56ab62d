"""The book's noise experiments: solubility with noise added to the outcome, and a sine wave with noisy x."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import tallwide
from measure import HERE, record
from tallwide.report.html import as_svg
from tallwide.report.pages.study_noise import draw_levels

_SINE_NOISE = (0, 0.5, 1.0)


def draw_sine(canvas: Figure) -> None:
    draw = np.random.default_rng(0)
    x, grid = draw.uniform(2, 10, 3000), pd.DataFrame({"x": np.linspace(2, 10, 200)})
    for axes, level in zip(canvas.subplots(1, len(_SINE_NOISE), sharey=True), _SINE_NOISE, strict=True):
        seen = pd.DataFrame(
            {
                "x": x + level * draw.standard_normal(len(x)),
                "y": np.sin(x) + 0.2 * draw.standard_normal(len(x)),
            }
        )
        result = tallwide.train(seen, "y")
        axes.plot(seen.x[:300], seen.y[:300], ".", color="#b9bec6")
        axes.plot(grid.x, np.sin(grid.x), ":", color="black", label="truth")
        axes.plot(grid.x, result.model.predict(grid).prediction, label="fit")
        axes.set(title=f"noise in x: {level:g}; RMSE {result.metrics['rmse']:.2f}", xlabel="x as measured")
    canvas.axes[0].legend()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds solubility_trans.parquet")
    plan = {"levels": [0, 0.7, 1.4, 2.1], "models": ["linear", "tree", "forest", "boosted", "svm"]}
    study = tallwide.study.noise(
        parser.parse_args().folder / "solubility_trans.parquet",
        "solubility",
        split_column="split",
        study=plan,
    )
    record(
        "noise",
        study.to_frame()
        .pivot(index="level", columns="model", values="loss")
        .reset_index()
        .to_dict("records"),
    )
    (HERE / "results" / "solubility_noise.svg").write_bytes(as_svg(partial(draw_levels, study)))
    (HERE / "results" / "sine.svg").write_bytes(as_svg(draw_sine))

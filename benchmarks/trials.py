"""Uplift on simulated trials: the error in the effect, against the plain two-model difference."""

import numpy as np
import pandas as pd

import tallwide
from measure import record

EFFECTS = {
    "step": lambda x: 0.6 * (x[1] > 0.3),
    "smooth": lambda x: 0.2 + 0.25 * x[1] - 0.15 * x[2],
    "interaction": lambda x: 0.7 * (x[1] > 0) * (x[3] > -0.5) - 0.3 * (x[4] > 1),
    "none": lambda x: 0 * x[1],
}


def simulate_trial(effect: str, rows: int, binary: bool, seed: int = 0) -> pd.DataFrame:
    """A fifth of the rows are controls. The column `effect` holds the truth."""
    draw = np.random.default_rng(seed)
    x, treated = draw.standard_normal((10, rows)), draw.random(rows) < 0.8
    alone = x[0] + np.sin(2 * x[2]) + 0.7 * x[3] * (x[4] > 0) + 0.5 * np.abs(x[5]) - 1.5
    means = np.array([alone, alone + EFFECTS[effect](x)])
    means = 1 / (1 + np.exp(-means)) if binary else means
    mean = np.where(treated, means[1], means[0])
    outcome = (draw.random(rows) < mean).astype(int) if binary else mean + draw.standard_normal(rows)
    arms = np.where(treated, "mail", "none")
    return pd.DataFrame(x.T).add_prefix("x").assign(arm=arms, effect=means[1] - means[0], y=outcome)


def two_models(frame: pd.DataFrame, new: pd.DataFrame, binary: bool) -> np.ndarray:
    """Early-stopped XGBoost on each arm."""
    import xgboost

    def response(rows: pd.DataFrame) -> np.ndarray:
        objective, cut = "reg:logistic" if binary else "reg:squarederror", len(rows) * 85 // 100
        model = xgboost.XGBRegressor(
            objective=objective, n_estimators=2000, learning_rate=0.1, early_stopping_rounds=30
        )
        x = rows.filter(regex="^x")
        return model.fit(x[:cut], rows.y[:cut], eval_set=[(x[cut:], rows.y[cut:])], verbose=False).predict(
            new[x.columns]
        )

    return response(frame[frame.arm == "mail"]) - response(frame[frame.arm == "none"])


if __name__ == "__main__":
    rows = []
    for effect in EFFECTS:
        for binary in (False, True):
            frame, new = simulate_trial(effect, 150_000, binary, 1), simulate_trial(effect, 50_000, binary, 2)
            result = tallwide.train(frame, "y", treatment="arm", control="none", drop="effect")
            ours, plain = (
                np.sqrt(np.mean((estimate - new.effect) ** 2))
                for estimate in (result.model.predict(new).uplift_mail, two_models(frame, new, binary))
            )
            method = result.uplift["arms"][0]["method"]
            rows.append(
                {
                    "effect": effect,
                    "binary": binary,
                    "chosen": method,
                    "error": ours,
                    "two_model_error": plain,
                    "ratio": ours / plain,
                    "seconds": result.seconds,
                }
            )
    record("uplift", rows)

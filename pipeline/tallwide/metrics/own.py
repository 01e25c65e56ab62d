"""A loss that the job names, in place of RMSE or log loss."""

import numpy as np

from tallwide.data.batch import Columns
from tallwide.data.target import Target
from tallwide.errors import InputError
from tallwide.settings.losses import DEVIANCES

_LEAST_MEAN = 1e-12


def own_losses(
    target: Target, predictions: np.ndarray, constant: np.ndarray, columns: Columns
) -> list[np.ndarray]:
    """For each row, the model's loss and a constant's.

    With costs, then also the cost of the model's choice, of the constant's, of the likeliest class, and of
    each class. A matrix that holds gains is judged by regret: the cost above that of the row's best choice.
    """
    outcomes, both = target.outcomes(columns), (predictions, np.broadcast_to(constant, predictions.shape))
    if target.costs is None and target.metric != "error_rate":
        return [named_losses(target, each, outcomes) for each in both]
    choices = [target.choices(each, columns) for each in both]
    if target.costs is None:
        return [each != outcomes for each in choices]
    costs = target.costs.of_choices(outcomes, columns)
    paid = [costs[np.arange(len(costs)), each] for each in (*choices, predictions.argmax(axis=1))]
    least = costs.min(axis=1) if target.metric == "regret" else 0
    return [paid[0] - least, paid[1] - least, *paid, *costs.T]


def named_losses(target: Target, predictions: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """For a metric that needs no choice of class."""
    if target.metric == "brier":
        squares = (predictions - (outcomes[:, None] == np.arange(predictions.shape[1]))) ** 2
        return squares[:, 1] if predictions.shape[1] == 2 else squares.sum(axis=1)
    errors, parameter = outcomes - predictions[:, 0], target.parameter or 0
    if target.metric == "mae":
        return np.abs(errors)
    if target.metric == "pinball":
        return np.maximum(parameter * errors, (parameter - 1) * errors)
    check_outcomes(target, (np.abs(outcomes) if target.metric == "mape" else outcomes).min(initial=1))
    return (
        np.abs(errors / outcomes)
        if target.metric == "mape"
        else deviances(outcomes, predictions[:, 0], parameter)
    )


def deviances(outcomes: np.ndarray, means: np.ndarray, power: float) -> np.ndarray:
    """Tweedie's, which is Poisson's at a power of 1 and the gamma's at 2."""
    means = np.maximum(means, _LEAST_MEAN)
    if power == 1:
        return 2 * (outcomes * np.log(np.where(outcomes > 0, outcomes / means, 1)) - outcomes + means)
    if power == 2:
        return 2 * (np.log(means / outcomes) + outcomes / means - 1)
    one, two = 1 - power, 2 - power
    return 2 * (outcomes**two / (one * two) - outcomes * means**one / one + means**two / two)


def check_outcomes(target: Target, least: float) -> None:
    name, metric = target.name, target.metric
    if metric in DEVIANCES and least < 0:
        raise InputError(f"The target {name!r} has negative values, and {metric} is for counts and amounts.")
    if metric in ("gamma_deviance", "mape") and least == 0:
        other = "mae" if metric == "mape" else "tweedie_deviance"
        raise InputError(
            f"The target {name!r} has zeros, where {metric} is undefined. Set loss.metric = {other!r}, or "
            "leave those rows out with --filter."
        )

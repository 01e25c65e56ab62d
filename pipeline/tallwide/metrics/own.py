"""A loss that the job names, in place of RMSE or log loss."""

import numpy as np

from tallwide.data.batch import Columns
from tallwide.data.target import Target


def own_losses(
    target: Target, predictions: np.ndarray, constant: np.ndarray, columns: Columns
) -> list[np.ndarray]:
    """For each row, the model's loss and a constant's.

    With costs, then also the cost of the model's choice, of the constant's, of the likeliest class, and of
    each class. A matrix that holds gains is judged by regret: the cost above that of the row's best choice.
    """
    outcomes, both = target.outcomes(columns), (predictions, np.broadcast_to(constant, predictions.shape))
    if target.metric == "mae":
        return [np.abs(each[:, 0] - outcomes) for each in both]
    choices = [target.choices(each, columns) for each in both]
    if target.costs is None:
        return [each != outcomes for each in choices]
    costs = target.costs.of_choices(outcomes, columns)
    paid = [costs[np.arange(len(costs)), each] for each in (*choices, predictions.argmax(axis=1))]
    least = costs.min(axis=1) if target.metric == "regret" else 0
    return [paid[0] - least, paid[1] - least, *paid, *costs.T]

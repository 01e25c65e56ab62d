"""XGBoost's trees in ONNX, to the last bit.

The trees that size an interval split on the prediction, so a margin that is one bit off could move a bound.
ONNX adds trees in no set order. So here it only finds the leaves, and a running sum adds them as in XGBoost.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from tallwide.errors import InputError
from tallwide.export.tensor import Tensor
from tallwide.learners.trees.predictor import load_booster, trees_of

_LEAVES_AT_ONCE, _LEAST_ROUNDS = 384, 32
"""More take fewer nodes, and more memory for each row."""
_EXPONENTIAL = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox")
_LOGISTIC = ("binary:logistic", "reg:logistic")
_PLAIN = (
    "squarederror",
    "squaredlogerror",
    "pseudohubererror",
    "absoluteerror",
    "quantileerror",
    "expectileerror",
)


@dataclass(frozen=True)
class _Tree:
    """A leaf has -1 on its left."""

    left: np.ndarray
    right: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    leaves: np.ndarray
    outputs: np.ndarray
    values: np.ndarray
    """These three have an entry for each output of each leaf."""


def summed(segments: Sequence[bytes], features: Tensor, start: Any) -> Any:
    """The margins of these boosters, on top of `start`."""
    width = start.shape[1]
    rounds, groups = np.zeros(width, int), dict[int, list[_Tree]]()
    for saved in (json.loads(load_booster(it, threads=1).save_raw("json")) for it in segments):
        firsts = saved["learner"]["gradient_booster"]["model"]["tree_info"]
        for tree, first in zip(trees_of(saved), firsts, strict=True):
            size = max(int(tree["tree_param"]["size_leaf_vector"]), 1)
            number, place = divmod(int(rounds[first]), max(_LEAVES_AT_ONCE // width, _LEAST_ROUNDS))
            groups.setdefault(number, []).append(_from_json(tree, size, place * width + first))
            rounds[first : first + size] += 1
    for trees in groups.values():
        count = max(int(it.outputs.max()) for it in trees) // width + 1
        if isinstance(start, Tensor):
            terms: Any = np.hstack([start, _ensemble(trees, features, np.zeros(count * width), "BRANCH_LT")])
            count += 1
        else:
            terms = _ensemble(trees, features, np.pad(start[0], (0, (count - 1) * width)), "BRANCH_LT")
        if width > 1:
            terms = features.node(
                "Reshape", np.empty((0, count, width), np.float32), terms, [-1, count, width]
            )
        start = running_sum(terms)[:, -1 if width > 1 else [-1]]
    return start


def running_sum(values: Tensor, axis: int = 1) -> Tensor:
    return values.node("CumSum", values.empty, values, np.int64(axis))


def through_objective(segment: bytes, margins: Any) -> Any:
    name = _learner(segment)["objective"]["name"]
    if name in _EXPONENTIAL:
        return np.exp(margins.astype(np.float64)).astype(np.float32)
    if name in _LOGISTIC:
        return 1 / (1 + np.exp(-margins.astype(np.float64).clip(-88.7)).astype(np.float32))
    if name.removeprefix("reg:") not in _PLAIN:
        raise InputError(f"A model with the objective {name!r} cannot be exported.")
    return margins


def own_start(segment: bytes) -> np.ndarray:
    """The margin that a booster starts from when it is given none."""
    booster = load_booster(segment, threads=1)
    saved = json.loads(booster.save_raw("json"))
    for tree in trees_of(saved):
        tree["split_conditions"] = [0.0] * len(tree["split_conditions"])
    bare, row = load_booster(json.dumps(saved).encode(), threads=1), np.zeros((1, booster.num_features()))
    return bare.inplace_predict(row, predict_type="margin").reshape(1, -1)


def position_among(edges: np.ndarray, values: Tensor, side: str = "left") -> Any:
    """`searchsorted`, as a balanced tree. Node k has the children 2k + 1 and 2k + 2."""
    if not (count := len(edges)):
        return np.zeros(1, np.int64)
    nodes = np.arange(2 * count + 1)
    depths = np.frexp(nodes + 1)[1] - 1
    ranks = np.argsort(np.argsort((nodes + 1.5) / 2.0**depths)) // 2
    inner, leaves = nodes < count, nodes[count:]
    tree = _Tree(
        np.where(inner, 2 * nodes + 1, -1),
        2 * nodes + 2,
        0 * nodes,
        np.r_[edges, 0][ranks].astype(np.float64),
        leaves,
        0 * leaves,
        ranks[leaves].astype(np.float32),
    )
    mode = "BRANCH_LEQ" if side == "left" else "BRANCH_LT"
    return _ensemble([tree], values.astype(np.float64)[:, None], np.zeros(1), mode)[:, 0].astype(np.int64)


def _learner(segment: bytes) -> dict[str, Any]:
    return json.loads(load_booster(segment, threads=1).save_config())["learner"]


def _from_json(tree: dict[str, Any], size: int, output: int) -> _Tree:
    left, right, features = (
        np.array(tree[it]) for it in ("left_children", "right_children", "split_indices")
    )
    thresholds, is_leaf = np.array(tree["split_conditions"], np.float32), left < 0
    # Pruning leaves nodes behind that nothing leads to, which ONNX refuses.
    reached = np.unique(np.r_[0, left[~is_leaf], right[~is_leaf]])
    leaves = reached[is_leaf[reached]]
    values = thresholds[leaves]
    if size > 1:
        values = np.array(tree["leaf_weights"], np.float32).reshape(-1, size)[right[leaves]].ravel()
    return _Tree(
        np.where(is_leaf, -1, reached.searchsorted(left))[reached],
        reached.searchsorted(right[reached]),
        features[reached],
        thresholds[reached],
        reached.searchsorted(leaves).repeat(size),
        output + np.tile(np.arange(size), len(leaves)),
        values,
    )


def _ensemble(trees: list[_Tree], features: Tensor, start: np.ndarray, mode: str) -> Tensor:
    """`start` has an entry for each output."""
    whole = _Tree(*(np.concatenate([getattr(tree, it.name) for tree in trees]) for it in fields(_Tree)))
    inner, numbers = whole.left >= 0, np.arange(len(trees))
    thresholds = "nodes_values" if features.dtype == np.float32 else "nodes_values_as_tensor"
    return features.node(
        "TreeEnsembleRegressor",
        np.empty((0, len(start)), np.float32),
        features,
        n_targets=len(start),
        base_values=start,
        nodes_treeids=numbers.repeat([len(it.left) for it in trees]),
        nodes_nodeids=np.concatenate([np.arange(len(it.left)) for it in trees]),
        nodes_modes=np.where(inner, mode.encode(), b"LEAF"),
        nodes_featureids=whole.features * inner,
        nodes_truenodeids=whole.left * inner,
        nodes_falsenodeids=whole.right * inner,
        target_treeids=numbers.repeat([len(it.leaves) for it in trees]),
        target_nodeids=whole.leaves,
        target_ids=whole.outputs,
        target_weights=whole.values,
        **{thresholds: np.where(inner, whole.thresholds, 0)},
    )

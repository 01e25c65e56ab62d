"""Short names for the commonest settings: flags on the command line, keywords in Python."""

from typing import NamedTuple


class Flag(NamedTuple):
    key: str
    metavar: str
    help: str
    repeats: bool = False


FLAGS = {
    "target": Flag("data.target", "COLUMN", "the column to predict"),
    "drop": Flag("data.drop", "COLUMN", "leave a column out (repeats)", repeats=True),
    "filter": Flag("data.filter", "CONDITION", "keep matching rows: 'year >= 2020' (repeats)", repeats=True),
    "task": Flag("data.task", "TASK", "regression or classification (default: inferred)"),
    "event": Flag("data.event", "CLASS", "of two classes, the positive one (default: 1, yes or the rarer)"),
    "weight": Flag("data.weight", "COLUMN", "row weights"),
    "exposure": Flag("data.exposure", "COLUMN", "the time or units over which each count or amount arose"),
    "split_column": Flag("split.column", "COLUMN", "a column that holds train or test"),
    "time_column": Flag("split.time", "COLUMN", "test on the latest rows"),
    "group": Flag("split.group", "COLUMN", "keep each group on one side of the split"),
    "model": Flag(
        "model.kind", "KIND", "boosted (the default), forest, tree, linear, svm, neural and others"
    ),
    "treatment": Flag("uplift.treatment", "COLUMN", "model the uplift of this column's arms"),
    "control": Flag("uplift.control", "VALUE", "the arm that was left alone"),
    "factor": Flag("study.factors", "COLUMN", "a grouping column; a/b nests b in a (repeats)", repeats=True),
    "segment": Flag("study.segment", "COLUMN", "the column that holds the segments"),
    "on": Flag("study.on", "WHERE", "outcome (the default), predictors or irrelevant"),
    "method": Flag("explain.method", "METHOD", "exact (the default), or approximate, which is much faster"),
    "exit_code": Flag("monitor.exit_code", "N", "exit with this code if anything is reported (default: 0)"),
    "seed": Flag("seed", "N", "decides splits, samples and noise (default: 0)"),
    "workers": Flag("cluster.workers", "N", "local workers (default: one for each core)"),
    "memory_limit": Flag("cluster.memory_limit", "SIZE", "memory for each local worker, such as 1GB"),
    "scheduler": Flag("cluster.address", "ADDRESS", "use a running cluster"),
    "kind": Flag("schedule.kind", "KIND", "cron (the default), systemd or kubernetes"),
    "out": Flag("out", "DIR", "the folder to write"),
}

_CLUSTER = ("workers", "memory_limit", "scheduler")
_ROLES: tuple[str, ...] = ("target", "drop", "filter", "task", "event", "weight", "exposure")
_ROLES += ("split_column", "time_column", "group")
_FITTING = (*_ROLES, "model", "seed", *_CLUSTER, "out")
FLAGS_OF = {
    "demo": ("seed", *_CLUSTER, "out"),
    "inspect": _ROLES,
    "train": (*_FITTING, "segment", "treatment", "control"),
    "compare": (*_FITTING, "segment"),
    "predict": ("filter", *_CLUSTER, "out"),
    "explain": ("method", "filter", *_CLUSTER, "out"),
    "export": ("out",),
    "monitor": ("exit_code", "filter", *_CLUSTER, "out"),
    "evaluate": ("segment", "group", "time_column", "filter", *_CLUSTER, "out"),
    "size": ("segment", *_FITTING),
    "noise": ("on", *_FITTING),
    "variance": ("target", "factor", "filter", *_CLUSTER, "out"),
    "bins": _FITTING,
    "local": ("segment", *_FITTING),
    "submit": (*_CLUSTER, "out"),
    "jobs": ("scheduler",),
    "retrain": _CLUSTER,
    "schedule": ("kind",),
    "models": (),
}
"""Of each command, and of the Python function with its name."""

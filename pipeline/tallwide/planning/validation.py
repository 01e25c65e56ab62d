"""How many members a model has, and how many rows each holds out."""

from tallwide.data.dataset import Dataset
from tallwide.learners import learner
from tallwide.learners.base import FitSpec
from tallwide.planning.plan import Plan
from tallwide.sizes import gathered_rows
from tallwide.trust import intervals

_FOLDS, _TINY = 5, 150
_AVERAGED_CELLS = 2_000_000
_LEAST_ROWS = 10
_ENOUGH_ROWS, _ENOUGH_EVENTS = 100_000, 2_000


def validation_share(rows: int, class_rows: list[int]) -> float:
    """For early stopping: a fifth of a small table, then a tenth, until that is rows and events enough."""
    events = max(rows - max(class_rows, default=0), 1)
    enough = max(_ENOUGH_ROWS / rows, min(_ENOUGH_EVENTS / events, 5 * _ENOUGH_ROWS / rows))
    return float(f"{min(enough, 0.2 if rows < 20_000 else 0.1):.2g}")


def choose_folds(spec: FitSpec, dataset: Dataset) -> Plan:
    model, rows, classes = spec.settings.model, dataset.count(spec.rows), len(spec.target.classes)
    if spec.settings.train.folds:
        return Plan()
    if model.members:
        return Plan.of("train.folds", len(model.members), "one for each of model.members")
    if spec.target.serial:
        return Plan.of("train.folds", 1, "only the latest rows can validate")
    if not (_stops_early(spec, rows) and learner(model.kind).averaged):
        return Plan.of("train.folds", 1, "this model needs no folds")
    cells = rows * (len(spec.columns) + 10) * (classes if classes > 2 else 1)
    if rows > gathered_rows(len(spec.columns)) or cells > _AVERAGED_CELLS:
        return Plan.of("train.folds", 1, "the table is large")
    return Plan.of("train.folds", _FOLDS * (1 + (rows < _TINY)), "an average helps a small table")


def choose_validation(spec: FitSpec, dataset: Dataset) -> Plan:
    rows, folds = dataset.count(spec.rows), spec.settings.train.folds or 1
    if spec.settings.split.validation is not None:
        return Plan()
    if _stops_early(spec, rows) and folds > 1 and not spec.target.serial:
        return Plan.of("split.validation", 1 / folds, "each member is validated on one fold")
    if _stops_early(spec, rows):
        share = validation_share(rows, dataset.class_rows(spec.target, spec.rows))
        return Plan.of("split.validation", share, "enough rows to say when to stop")
    if spec.target.classes or rows <= gathered_rows(len(spec.columns)):
        return Plan.of("split.validation", 0.0, "nothing is left for validation rows to choose")
    # A large table can spare a few rows more easily than a second fit.
    share = min(max(0.02, 2 * intervals.ENOUGH_ROWS / rows), intervals.MOST_ROWS / rows, 0.05)
    return Plan.of("split.validation", float(f"{share:.2g}"), "enough rows to set the prediction intervals")


def choose_refit(spec: FitSpec, dataset: Dataset) -> Plan:
    if spec.settings.train.refit is not None or not spec.target.serial:
        return Plan()
    return Plan.of("train.refit", True, "the latest rows say most about the future")


def _stops_early(spec: FitSpec, rows: int) -> bool:
    return (
        learner(spec.settings.model.kind).validates(spec.settings.model.of_member(0)) and rows >= _LEAST_ROWS
    )

"""Learning a recipe: a bounded sample fixes the bins, and one pass over the training rows fills them in."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from tallwide.augment.noise import Noise
from tallwide.data.batch import Batch, Columns, Selection
from tallwide.data.dataset import Dataset
from tallwide.data.roles import is_identifier
from tallwide.data.schema import Kind
from tallwide.data.target import Target
from tallwide.preprocess.calendar import DATE_PARTS, PARTS, part_name, with_parts
from tallwide.preprocess.cell_means import CellMeans, CellSums, cell_amounts, fold_keys
from tallwide.preprocess.levels import Levels
from tallwide.preprocess.many_levels import learn_many_levels, may_have_many_levels
from tallwide.preprocess.numbers import MAX_CUTS, NumberPlan
from tallwide.preprocess.outcome import OutcomePlan, OutcomeSums
from tallwide.preprocess.recipe import ColumnEncoder, Recipe
from tallwide.preprocess.step import Stage, Step, apply_steps, sample_rows
from tallwide.settings.schema import AugmentSettings, Settings
from tallwide.summaries import Extent


@dataclass(frozen=True)
class Predictors:
    kinds: Mapping[str, Kind]
    zones: Mapping[str, str | None]
    date_parts: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each time column that does not give them all."""

    @property
    def names(self) -> list[str]:
        return list(self.kinds)

    def with_copies(self, sources: Mapping[str, str]) -> "Predictors":
        def copied(values: Mapping[str, Any]) -> dict[str, Any]:
            return {**values, **{copy: values[name] for copy, name in sources.items() if name in values}}

        return Predictors(copied(self.kinds), copied(self.zones), copied(self.date_parts))

    def only(self, names: Iterable[str]) -> "Predictors":
        kept = set(names)
        return replace(self, kinds={name: kind for name, kind in self.kinds.items() if name in kept})


@dataclass(frozen=True)
class _Unfitted:
    steps: tuple[Step, ...]
    outcome: OutcomePlan
    noise: Noise
    numbers: list[NumberPlan]
    levels: dict[str, bool]
    """For each category, whether it has too many levels for one pass."""
    zones: dict[str, str | None]
    identifiers: list[str]

    def summarise(self, batch: Batch) -> tuple[OutcomeSums, dict[str, Any], np.ndarray | None]:
        columns = with_parts(apply_steps(self.steps, batch.columns), self.zones)
        names = (part_name(plan.column, plan.part) for plan in self.numbers)
        sums: dict[str, Any] = {name: Extent.of(columns[name]) for name in names}
        if not self.levels:
            return self.outcome.summarise(batch), sums, None
        keys, amounts = fold_keys(batch), _amounts(self.outcome, batch)
        sums |= {it: CellSums.of(batch[it], keys, amounts) for it, many in self.levels.items() if not many}
        return self.outcome.summarise(batch), sums, amounts.sum(axis=1)


def _amounts(outcome: OutcomePlan, batch: Batch) -> np.ndarray:
    return cell_amounts(outcome.weights(batch), outcome.signals(batch))


def learn_recipe(
    dataset: Dataset,
    rows: Selection,
    predictors: Predictors,
    target: Target,
    settings: Settings,
    steps: Sequence[Mapping[str, Any]],
    for_trees: bool,
) -> tuple[Recipe, Noise]:
    augment, max_bin = settings.augment, settings.model.params.get("max_bin")
    most_cuts = max_bin and max(1, max_bin - 6)
    columns = list(dict.fromkeys([*predictors.names, *target.columns]))
    stage = Stage(dataset, rows.with_unlabelled(), predictors.names, predictors.kinds, predictors.zones)
    identifiers = (
        stage.on_sample(partial(find_identifiers, predictors.kinds, dataset.count(rows))) if steps else None
    )
    stage = replace(
        stage, kinds={name: it for name, it in stage.kinds.items() if name not in (identifiers or [])}
    )
    stage = reduce(Stage.after, steps, stage)
    made = Predictors(stage.kinds, stage.zones)
    planner = partial(
        _plan, predictors, stage.steps, made, identifiers, target, augment, dataset.count(rows), most_cuts
    )
    plan = dataset.on_sample(planner, rows, columns, sample_rows(max(len(columns), len(stage.kinds))))
    outcome, sums, totals = dataset.summarise(plan.summarise, rows, columns)

    encoders: list[ColumnEncoder] = []
    for number in plan.numbers:
        extent = sums[part_name(number.column, number.part)].with_infinities_apart()
        if not extent.constant:
            encoders.append(
                number.ordered(extent) if for_trees else number.scaled(extent, number.column in stage.scaled)
            )

    def level_means(name: str) -> CellMeans:
        if name in sums:
            return sums[name].means(sums.pop(name).prior())
        assert totals is not None
        one_pass = partial(dataset.summarise, rows=rows, columns=list(dict.fromkeys([name, *target.columns])))
        amounts = partial(_amounts, plan.outcome)
        return learn_many_levels(one_pass, name, amounts, totals[2:] / totals[1], outcome.rows)

    encoders += filter(None, (Levels.of(it, level_means(it), outcome.rows, for_trees) for it in plan.levels))
    used = {encoder.column for encoder in encoders}
    recipe = Recipe(
        steps=list(stage.steps),
        encoders=encoders,
        zones={name: zone for name, zone in plan.zones.items() if name in used},
        outcome=plan.outcome.finish(outcome),
        left_out={},
    )
    reasons = {name: f"filtered by {it.kind}" for it in stage.steps if not it.outputs for name in it.inputs}
    reasons |= dict.fromkeys(plan.identifiers, "an identifier")
    unused = set(predictors.names) - set(recipe.columns)
    left_out = {name: reasons.get(name, "constant") for name in predictors.names if name in unused}
    return recipe.model_copy(update={"left_out": left_out}), plan.noise


def find_identifiers(kinds: Mapping[str, Kind], rows: int, sample: Columns) -> list[str]:
    return [name for name, kind in kinds.items() if is_identifier(name, kind, sample[name], rows)]


def _plan(
    stored: Predictors,
    steps: tuple[Step, ...],
    made: Predictors,
    identifiers: list[str] | None,
    target: Target,
    augment: AugmentSettings,
    rows: int,
    most_cuts: int | None,
    sample: Batch,
) -> _Unfitted:
    """The steps turn the `stored` predictors into those `made`."""
    if identifiers is None:
        identifiers = find_identifiers(stored.kinds, rows, sample.columns)
    # In the order of their names, so that the order of columns in the files cannot change the model.
    kinds = {name: made.kinds[name] for name in sorted(made.kinds) if name not in identifiers}
    noise = Noise.of(augment, sample, sorted(name for name, kind in stored.kinds.items() if kind == "number"))
    zones = {name: made.zones.get(name) for name, kind in kinds.items() if kind == "time"}
    columns = with_parts(apply_steps(steps, noise.applied(sample).columns), zones)
    numbers = [
        NumberPlan.of(
            name, part, columns[part_name(name, part)], most_cuts or (MAX_CUTS if kind == "time" else None)
        )
        for name, kind in kinds.items()
        for part in [None, *(PARTS if kind == "time" else [])]
        if kind != "text" and (part or "time") in stored.date_parts.get(name, DATE_PARTS)
    ]
    levels = {name: may_have_many_levels(sample[name], rows) for name, it in kinds.items() if it == "text"}
    return _Unfitted(steps, OutcomePlan.of(target, sample), noise, numbers, levels, zones, identifiers)

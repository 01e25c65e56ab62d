"""Recording which rows and columns a model learned."""

from dataclasses import replace

from tallwide.data.batch import NOT_TEST, Selection
from tallwide.data.dataset import ClusterDataset
from tallwide.data.prepare import PreparedTable
from tallwide.errors import InputError
from tallwide.model.ensemble import Ensemble
from tallwide.model.provenance import Provenance, Sketch

_SKETCHED_ROWS = 50_000


def sketch_keys(dataset: ClusterDataset, rows: Selection) -> Sketch:
    return Sketch.of(
        dataset.workers.result(dataset.gather(rows, [], _SKETCHED_ROWS + 1)).keys, _SKETCHED_ROWS
    )


def with_provenance(model: Ensemble, prepared: PreparedTable, learned: Selection = NOT_TEST) -> Ensemble:
    splitter, kinds = prepared.splitter, prepared.roles.keyed
    provenance = Provenance(
        time=splitter.split.time,
        grouping=splitter.grouping,
        kinds=kinds,
        stored_kinds={name: prepared.source.schema.kind(name) for name in kinds},
        readings=prepared.source.schema.readings,
        split_column=splitter.split.column,
        seed=splitter.seed,
        learned=sketch_keys(prepared.dataset, learned),
        repeats=0.0 if prepared.facts.entities else prepared.repeats,
    )
    return replace(model, provenance=provenance)


def with_roles(model: Ensemble, prepared: PreparedTable, dropped: dict[str, str]) -> Ensemble:
    """The model that knows what its columns held."""
    if not model.predictors:
        reasons = list(reasons_left_out(model, prepared, dropped).items())
        told = "; ".join(f"{name!r} is {why}" for name, why in reasons[:6])
        raise InputError(f"No column is left to predict {model.target.name!r} from: {told}.")
    return replace(
        model, stored_kinds={name: prepared.source.schema.kind(name) for name in prepared.roles.predictors}
    )


def reasons_left_out(model: Ensemble, prepared: PreparedTable, dropped: dict[str, str]) -> dict[str, str]:
    reasons, used = dropped | model.members[0].recipe.left_out, set(model.predictors)
    unused = (name for name in prepared.roles.predictors if name not in used)
    return prepared.roles.reasons | {name: reasons.get(name, "not in train.predictors") for name in unused}

"""The model folder. It holds JSON, Arrow and XGBoost's own format, and no pickle."""

import json
import platform
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from importlib.metadata import version
from typing import Any

from xxhash import xxh3_64_hexdigest

from tallwide.data.entities import Grouping
from tallwide.data.target import Target
from tallwide.errors import InputError
from tallwide.learners import restore
from tallwide.model.ensemble import Ensemble, Member
from tallwide.model.provenance import Provenance
from tallwide.output import Folder
from tallwide.preprocess.recipe import Recipe
from tallwide.trust.domain import Domain
from tallwide.trust.intervals import Intervals

FORMAT = 6
MANIFEST = "model.json"
_OPTIONAL = {"reference": "reference.json", "levels": "levels.arrow"}
_LIBRARIES = ("tallwide", "xgboost", "dask", "distributed", "pyarrow", "numpy")


def save_model(
    folder: Folder, model: Ensemble, origin: Mapping[str, Any], others: Mapping[str, bytes] | None = None
) -> None:
    """`origin` has the `settings`, `files`, `snapshot`, `plan`, `reference` and `levels`."""
    if plan := origin.get("plan"):
        # It has no checksum, since it is there to be edited.
        folder.write("plan.toml", plan)
    checksums = {}

    def write(name: str, content: bytes) -> str:
        folder.write(name, content)
        checksums[name] = xxh3_64_hexdigest(content)
        return name

    def describe(part: Ensemble, prefix: str = "") -> dict[str, Any]:
        members = []
        for index, member in enumerate(part.members):
            description, pieces = member.predictor.saved()
            home, form = f"{prefix}member-{index}", description["form"]
            suffix = "ubj" if form == "trees" else "json"
            recipe = write(f"{home}/recipe.json", member.recipe.model_dump_json().encode())
            names = [write(f"{home}/{form}-{number:04}.{suffix}", it) for number, it in enumerate(pieces)]
            files = {"recipe": recipe, "learner": description, "parts": names}
            members.append(files | {"odds": member.odds, "weight": member.weight})
        return {"target": part.target.model_dump(), "members": members}

    optional = {name: origin[key] for key, name in _OPTIONAL.items() if origin.get(key)}
    for name, content in {**optional, **(others or {})}.items():
        write(name, content)
    manifest = {
        "format": FORMAT,
        **describe(model),
        "predictors": {
            name: {"used_as": model.kinds[name], "holds": model.stored_kinds[name]}
            for name in model.predictors
        },
        **{
            name: learned and write(f"{name}.json", learned.model_dump_json().encode())
            for name, learned in (
                ("domain", model.domain),
                ("intervals", model.intervals),
                ("provenance", model.provenance),
            )
        },
        "parts": {
            name: describe(part, f"part-{index}/") for index, (name, part) in enumerate(model.parts.items())
        },
        "uplift": model.uplift,
        "trial": model.trial,
        "checksums": checksums,
        "versions": {"python": platform.python_version(), **{name: _version(name) for name in _LIBRARIES}},
        **{name: origin.get(name) for name in ("settings", "files", "snapshot", "plan")},
    }
    folder.write(MANIFEST, json.dumps(manifest | {"checksum": _checksum(manifest)}, indent=1))


def load_model(folder: Folder) -> tuple[Ensemble, dict[str, Any]]:
    """The model and its manifest."""
    folder.check_complete()
    if not folder.has(MANIFEST):
        raise InputError(f"{folder} is not a model folder: it has no {MANIFEST}.")
    name = MANIFEST

    def read(part: str) -> bytes:
        nonlocal name
        return read_checked(folder, manifest, name := part)

    def member(saved: dict[str, Any]) -> Member:
        recipe = Recipe.model_validate_json(read(saved["recipe"]))
        return Member(
            recipe,
            restore(saved["learner"], [read(it) for it in saved["parts"]]),
            saved["odds"],
            saved["weight"],
        )

    def ensemble(saved: dict[str, Any]) -> Ensemble:
        return Ensemble(Target(**saved["target"]), list(map(member, saved["members"])), kinds, stored)

    try:
        manifest = json.loads(folder.read(MANIFEST))
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{folder} has model format {manifest['format']}, and this release reads up to {FORMAT}. "
                "Upgrade tallwide."
            )
        if ("checksum" in manifest or manifest["format"] > 2) and (
            manifest.pop("checksum") != _checksum(manifest)
        ):
            raise ValueError("its checksum differs")
        kinds, stored = (
            {column: it[field] for column, it in manifest["predictors"].items()}
            for field in ("used_as", "holds")
        )
        model = replace(
            ensemble(manifest),
            domain=Domain.model_validate_json(read(manifest["domain"])),
            intervals=manifest["intervals"] and Intervals.model_validate_json(read(manifest["intervals"])),
            parts={part: ensemble(saved) for part, saved in manifest["parts"].items()},
            uplift=manifest["uplift"],
            trial=manifest["trial"],
            provenance=Provenance.model_validate_json(read(manifest["provenance"]))
            if manifest["format"] > 2
            else _provenance_from_settings(manifest["settings"]["split"]),
        )
        return model, manifest | {
            key: read(it) if it in manifest["checksums"] else None for key, it in _OPTIONAL.items()
        }
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"The model at {folder} is damaged: {name} cannot be read ({error}).") from None


def read_checked(folder: Folder, manifest: dict[str, Any], name: str) -> bytes:
    if xxh3_64_hexdigest(content := folder.read(name)) != manifest["checksums"][name]:
        raise ValueError("its checksum differs")
    return content


def _provenance_from_settings(split: dict[str, Any]) -> Provenance:
    return Provenance(time=split["time"], grouping=split["group"] and Grouping(columns=[split["group"]]))


def _checksum(manifest: dict[str, Any]) -> str:
    """Of what it says, so that other spacing or line ends do no harm."""
    return xxh3_64_hexdigest(json.dumps(json.loads(json.dumps(manifest)), sort_keys=True).encode())


def _version(name: str) -> str:
    # XGBoost is published under several names.
    return import_module(name).__version__ if name == "xgboost" else version(name)

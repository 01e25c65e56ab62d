"""The model folder. It holds JSON and XGBoost's own format, and no pickle."""

import json
import platform
from importlib import import_module
from importlib.metadata import version
from typing import Any

from xxhash import xxh3_64_hexdigest

from tallwide.data.target import Target
from tallwide.errors import InputError
from tallwide.model.ensemble import Ensemble, Member
from tallwide.output import Folder
from tallwide.preprocess.recipe import Recipe

FORMAT = 1
MANIFEST = "model.json"
_FORMS = ("trees", "linear")
_LIBRARIES = ("tallwide", "xgboost", "dask", "distributed", "pyarrow", "numpy")


def save_model(
    folder: Folder, model: Ensemble, settings: dict[str, Any], files: list[dict[str, Any]]
) -> None:
    checksums = {}

    def write(name: str, content: bytes) -> str:
        folder.write(name, content)
        checksums[name] = xxh3_64_hexdigest(content)
        return name

    members = []
    for index, member in enumerate(model.members):
        description, parts = member.predictor.saved()
        recipe = write(f"member-{index}/recipe.json", member.recipe.model_dump_json().encode())
        names = [write(f"member-{index}/trees-{number:04}.ubj", part) for number, part in enumerate(parts)]
        members.append({"recipe": recipe, "learner": description, "parts": names})
    manifest = {
        "format": FORMAT,
        "target": model.target.model_dump(),
        "predictors": {
            name: {"used_as": model.kinds[name], "holds": model.stored_kinds[name]}
            for name in model.predictors
        },
        "members": members,
        "checksums": checksums,
        "settings": settings,
        "versions": {"python": platform.python_version(), **{name: _version(name) for name in _LIBRARIES}},
        "files": files,
    }
    folder.write(MANIFEST, json.dumps(manifest, indent=1))


def load_model(folder: Folder) -> tuple[Ensemble, dict[str, Any]]:
    """The model and its manifest."""
    if not folder.has(MANIFEST):
        raise InputError(f"{folder} is not a model folder: it has no {MANIFEST}.")
    name = MANIFEST

    def read(part: str) -> bytes:
        nonlocal name
        name, content = part, folder.read(part)
        if xxh3_64_hexdigest(content) != manifest["checksums"][part]:
            raise ValueError("its checksum differs")
        return content

    def restore(member: dict[str, Any]) -> Member:
        form = _FORMS[_FORMS.index(member["learner"]["form"])]
        recipe = Recipe.model_validate_json(read(member["recipe"]))
        parts = [read(part) for part in member["parts"]]
        return Member(recipe, import_module(f"tallwide.learners.{form}").restore(member["learner"], parts))

    try:
        manifest = json.loads(folder.read(MANIFEST))
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{folder} has model format {manifest['format']}, and this release reads up to {FORMAT}. "
                "Upgrade tallwide."
            )
        kinds, stored = (
            {column: it[field] for column, it in manifest["predictors"].items()}
            for field in ("used_as", "holds")
        )
        return Ensemble(
            Target(**manifest["target"]), list(map(restore, manifest["members"])), kinds, stored
        ), manifest
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"The model at {folder} is damaged: {name} cannot be read ({error}).") from None


def _version(name: str) -> str:
    # XGBoost is published under several names.
    return import_module(name).__version__ if name == "xgboost" else version(name)

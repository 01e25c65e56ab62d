"""A store's current model, and what it fixes for its successors."""

import json
from dataclasses import dataclass
from typing import Any

from tallwide.data.task import stated_task
from tallwide.errors import InputError
from tallwide.model.ensemble import Ensemble
from tallwide.model.folder import load_model, read_checked
from tallwide.output import Folder
from tallwide.settings.schema import Settings

PROFILE = "profile.json"


@dataclass(frozen=True)
class Champion:
    model: Ensemble
    manifest: dict[str, Any]
    result: dict[str, Any]
    profile: bytes | None
    """As saved. Versions of store format 1 have none."""

    @classmethod
    def load(cls, folder: Folder) -> "Champion":
        model, manifest = load_model(folder)
        name = "result.json"
        try:
            result = json.loads(folder.read(name))
            profile = (
                read_checked(folder, manifest, name := PROFILE) if PROFILE in manifest["checksums"] else None
            )
        except (OSError, ValueError) as error:
            raise InputError(
                f"{folder / name} is damaged ({error}). Restore it, or make another version current."
            ) from None
        return cls(model, manifest, result, profile)

    @property
    def settings(self) -> dict[str, Any]:
        """With the defaults of any settings that came after its release, and without those that have gone."""
        saved, defaults = self.manifest["settings"], Settings().public()
        return {
            name: {key: saved.get(name, {}).get(key, it[key]) for key in it}
            if isinstance(it, dict) and it
            else saved.get(name, it)
            for name, it in defaults.items()
        }

    @property
    def files(self) -> list[dict[str, Any]]:
        return self.manifest["files"]

    @property
    def rows(self) -> int:
        return sum(count for side, count in self.result["rows"].items() if side != "skipped")

    def pinned(self, settings: Settings) -> Settings:
        """The job with the served task, classes and event wherever it names none of its own."""
        target, data = self.model.target, settings.data
        changes: dict[str, Any] = {"data.task": stated_task(settings) or target.task}
        if changes["data.task"] == target.task == "classification":
            changes["data.classes"] = classes = data.classes or target.class_names
            if data.event is None and len(classes) == 2 and set(classes) == set(target.class_names):
                changes["data.event"] = target.class_names[1]
        return settings.updated(changes)

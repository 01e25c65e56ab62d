"""A model store: immutable versions, and a numbered log of states whose last entry is the truth.

A change writes the next entry only if no one else has, which is atomic on a disk and on S3. Whoever loses
that race reads the new state and tries again, so no lock is held and none can go stale.
"""

import json
import os
import secrets
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from tallwide.errors import InputError, TallwideError, suggestion
from tallwide.output import Folder

FORMAT = 1
_RUNS_REMEMBERED = 60
_ATTEMPTS = 50
_ABANDONED_AFTER = timedelta(days=7)
_TIME_FORMAT = "%Y%m%dT%H%M%SZ"


@dataclass(frozen=True)
class State:
    number: int = 0
    served: list[str] = field(default_factory=list)
    """The versions that have been current, the current one last. A rollback removes it."""
    versions: dict[str, dict[str, Any]] = field(default_factory=dict)
    runs: list[dict[str, Any]] = field(default_factory=list)
    settled: str | None = None
    """The fingerprint of the files and settings of the last run that reached a decision."""

    @property
    def current(self) -> str | None:
        return self.served[-1] if self.served else None

    def promoting(self, version: str) -> "State":
        if version not in self.versions:
            raise InputError(f"The store has no version {version!r}. {suggestion(version, self.versions)}")
        return replace(self, served=[*(it for it in self.served if it != version), version])

    def rolled_back(self) -> "State":
        if len(self.served) < 2:
            raise InputError("No earlier version was current, so there is nothing to roll back to.")
        return replace(self, served=self.served[:-1])

    def with_run(self, run: dict[str, Any]) -> "State":
        return replace(self, runs=[*self.runs, run][-_RUNS_REMEMBERED:])

    def retaining(self, newest: int) -> "State":
        kept = {*list(self.versions)[-newest:], *self.served[-2:]}
        versions = {name: about for name, about in self.versions.items() if name in kept}
        return replace(self, versions=versions, served=[name for name in self.served if name in kept])


def new_name() -> str:
    return f"{datetime.now(UTC):{_TIME_FORMAT}}-{secrets.token_hex(3)}"


@dataclass(frozen=True)
class Store:
    folder: Folder

    def version(self, name: str) -> Folder:
        return self.folder / "versions" / name

    def run(self, name: str) -> Folder:
        return self.folder / "runs" / name

    def state(self) -> State:
        """Of no versions, if there is no store here yet."""
        numbers = [
            int(name[:-5]) for name in self._names("log") if name.endswith(".json") and name[:-5].isdigit()
        ]
        if not numbers:
            return State()
        saved = json.loads(self.folder.read(_entry(max(numbers))))
        if (found := saved.pop("format")) > FORMAT:
            raise InputError(
                f"{self.folder} has store format {found}, and this release reads up to {FORMAT}. "
                "Upgrade tallwide."
            )
        return State(**saved)

    def existing_state(self) -> State:
        if not (state := self.state()).number:
            raise InputError(f"{self.folder} is not a model store. `tallwide retrain` makes one.")
        return state

    def check_is_ours(self) -> None:
        if self.folder.filesystem.isfile(self.folder.path) or set(self._names("")) - {
            "log",
            "versions",
            "runs",
            "",
            ".DS_Store",
        }:
            raise InputError(
                f"{self.folder} holds files that are not a model store's. Choose another store.path."
            )

    def change(self, edit: Callable[[State], State]) -> State:
        """`edit` may be called again with a newer state."""
        for _ in range(_ATTEMPTS):
            before = self.state()
            after = replace(edit(before), number=before.number + 1)
            with suppress(FileExistsError):
                self._create(
                    _entry(after.number), json.dumps({"format": FORMAT, **asdict(after)}, indent=1).encode()
                )
                # Files go only after the state has let go of them.
                for name in set(before.versions) - set(after.versions):
                    self.version(name).remove()
                return after
        raise TallwideError(f"{self.folder} kept changing under this run. Try again.")

    def remove_abandoned(self, state: State) -> None:
        """Versions that a killed run uploaded and never recorded."""
        cutoff = f"{datetime.now(UTC) - _ABANDONED_AFTER:{_TIME_FORMAT}}"
        for name in self._names("versions"):
            if name not in state.versions and "2" < name < cutoff:
                self.version(name).remove()

    def _names(self, subfolder: str) -> list[str]:
        try:
            paths = self.folder.filesystem.ls(f"{self.folder.path}/{subfolder}".rstrip("/"), detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [path.rstrip("/").rpartition("/")[2] for path in paths]

    def _create(self, name: str, content: bytes) -> None:
        path = (self.folder / name).path
        if not self.folder.local:
            self.folder.filesystem.pipe_file(path, content, mode="create")
            return
        os.makedirs(os.path.dirname(path), exist_ok=True)
        # A link appears whole, and fails if the name is taken.
        with tempfile.TemporaryDirectory(prefix=".", dir=os.path.dirname(path)) as hidden:
            Folder(self.folder.filesystem, hidden).write("entry", content)
            os.link(os.path.join(hidden, "entry"), path)


def model_folder(folder: Folder) -> Folder:
    """A store stands for its current version."""
    store = Store(folder)
    if not (state := store.state()).number:
        return folder
    if state.current is None:
        raise InputError(f"The store {folder} has no current version yet.")
    return store.version(state.current)


def _entry(number: int) -> str:
    return f"log/{number:010}.json"

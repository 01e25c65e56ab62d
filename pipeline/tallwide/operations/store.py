"""A model store: immutable versions, and a numbered log of states whose last entry is the truth.

A change writes the next entry only if no one else has, which is atomic on a disk and on S3. Whoever loses
that race reads the new state and tries again, so no lock is held and none can go stale.
"""

import json
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import TypeAdapter

from tallwide.errors import InputError, TallwideError, listing, suggestion
from tallwide.operations.log_entries import create_once, read_whole
from tallwide.output import MARKER, Folder

FORMAT = 2
_RUNS_REMEMBERED = 60
_ATTEMPTS = 50
_ABANDONED_AFTER = timedelta(days=7)
_TIME_FORMAT = "%Y%m%dT%H%M%SZ"
_NAME, _ENTRY = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{6}"), re.compile(r"\d{10}\.json")
_UNLISTED = (MARKER, "model.json", "result.json", "report.html")


@dataclass(frozen=True)
class State:
    number: int = 0
    served: list[str] = field(default_factory=list)
    """The versions that have been current, the current one last. A rollback removes it."""
    versions: dict[str, dict[str, Any]] = field(default_factory=dict)
    runs: list[dict[str, Any]] = field(default_factory=list)
    settled: str | None = None
    """Fingerprints from the last run that reached a decision: of its files, a colon, and of its rows."""
    blocked: list[dict[str, Any]] = field(default_factory=list)
    """The faults that stopped that run: the `check`, the `column`, and the `files` that can be excluded."""
    accepted: list[list[str]] = field(default_factory=list)
    """The check and column of faults that may pass until the next promotion."""
    excluded: list[dict[str, Any]] = field(default_factory=list)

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

    def accepting(self) -> "State":
        if not self.blocked:
            raise InputError("The last run found no fault in the data, so there is nothing to accept.")
        accepted = [*self.accepted, *([it["check"], it["column"]] for it in self.blocked)]
        return replace(self, accepted=accepted, blocked=[], settled=None)

    def excluding(self, files: list[dict[str, Any]]) -> "State":
        """With none given, those that the last run blamed."""
        if not (files := files or [file for fault in self.blocked for file in fault["files"]]):
            raise InputError("The last run blamed no file that can be left out. Name one to exclude it.")
        excluded = {it["path"]: it for it in [*self.excluded, *files]}
        return replace(self, excluded=list(excluded.values()), blocked=[], settled=None)

    def including(self) -> "State":
        return replace(self, excluded=[], settled=None)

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
        if not (entries := sorted(filter(_ENTRY.fullmatch, (self.folder / "log").names()))):
            return State()
        name = f"log/{entries[-1]}"
        try:
            saved = json.loads(read_whole(self.folder, name))
            found = saved.pop("format")
            if found <= FORMAT:
                return TypeAdapter(State).validate_python(saved | {"number": int(entries[-1][:-5])})
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(
                f"{self.folder / name} is damaged. Restore it, or remove it to go back to the entry before."
            ) from None
        raise InputError(
            f"{self.folder} has store format {found}, and this release reads up to {FORMAT}. "
            "Upgrade tallwide."
        )

    def existing_state(self) -> State:
        if not (state := self.state()).number:
            raise InputError(f"{self.folder} is not a model store. `tallwide retrain` makes one.")
        return state

    def check_is_ours(self) -> None:
        """A new store starts only where no other files lie. An existing one leaves such files alone."""
        if self.state().number:
            return
        parts = {"log": _ENTRY, "versions": _NAME, "runs": _NAME}
        foreign = [name for name in self.folder.names() if name not in (*parts, "lost+found")]
        for part, pattern in parts.items():
            foreign += [f"{part}/{it}" for it in (self.folder / part).names() if not pattern.fullmatch(it)]
        foreign = [name for name in foreign if not name.rpartition("/")[2].startswith(".")]
        if foreign or self.folder.filesystem.isfile(self.folder.path):
            raise InputError(
                f"{self.folder} holds {listing(foreign) or 'a file'}, and is not a model store. "
                "Choose another store.path."
            )

    def change(self, edit: Callable[[State], State]) -> State:
        """`edit` may be called again with a newer state."""
        for _ in range(_ATTEMPTS):
            before = self.state()
            after = replace(edit(before), number=before.number + 1)
            entry = {"format": FORMAT, **asdict(after), "writer": secrets.token_hex(8)}
            if create_once(self.folder, _entry(after.number), json.dumps(entry, indent=1).encode()):
                # Files go only after the state has let go of them.
                for name in set(before.versions) - set(after.versions):
                    self._remove_version(name)
                return after
        raise TallwideError(f"{self.folder} kept changing under this run. Try again.")

    def remove_abandoned(self, state: State) -> None:
        """Versions that a killed run began and never recorded."""
        cutoff = f"{datetime.now(UTC) - _ABANDONED_AFTER:{_TIME_FORMAT}}"
        for name in filter(_NAME.fullmatch, (self.folder / "versions").names()):
            if name not in state.versions and name < cutoff and self.version(name).unfinished:
                self.version(name).discard()

    def _remove_version(self, name: str) -> None:
        """Only the files that we wrote, so that notes or exports put beside them stay."""
        folder = self.version(name)
        ours = folder.marked()
        if ours is None:
            # Store format 1 has no markers, but a model lists its own files.
            with suppress(OSError, ValueError, KeyError, TypeError):
                ours = {*json.loads(folder.read("model.json"))["checksums"], *_UNLISTED}
        if ours and _NAME.fullmatch(name):
            folder.remove(ours)
            folder.remove_if_empty()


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

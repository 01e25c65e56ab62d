"""`retrain`, and `models` for the store that it fills."""

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from xxhash import xxh3_128_hexdigest

from tallwide.api.job import Config, Job
from tallwide.errors import InputError, TallwideError
from tallwide.operations.notify import notify
from tallwide.operations.store import State, Store, new_name
from tallwide.output import MARKER, Folder
from tallwide.results import Result
from tallwide.settings.schema import Settings
from tallwide.storage import redact

if TYPE_CHECKING:
    from tallwide.data.source import Source
    from tallwide.operations.challenge import Champion, Decision
    from tallwide.team import Team


def retrain(config: Config = None, **settings: Any) -> Result:
    """Train on the data as it is now, and promote the model in `store.path` unless it is worse."""
    return retrain_job(Job.of(None, config, settings))


def models(
    store: str | os.PathLike[str],
    action: Literal["list", "promote", "rollback"] = "list",
    version: str | None = None,
    *,
    storage: Mapping[str, Any] | None = None,
) -> Result:
    """List a store's versions, make one current, or go back to the one that was current before."""
    opened = Store(Folder.at(store, storage or {}))
    state = opened.existing_state()
    if action not in ("list", "promote", "rollback") or (action == "promote") != (version is not None):
        raise InputError("Use `list`, `promote VERSION` or `rollback`.")
    if action != "list":
        state = opened.change(lambda now: now.promoting(version) if version else now.rolled_back())
    versions = [
        {"version": name, "current": name == state.current, **about} for name, about in state.versions.items()
    ]
    return Result(
        "models",
        {"store": str(opened.folder), "action": action, "current": state.current, "versions": versions},
    )


def retrain_job(job: Job) -> Result:
    settings = job.settings
    if not settings.store.path:
        raise InputError("Say where the models are kept, with store.path.")
    if not (settings.split.test or settings.split.column):
        raise InputError("retrain compares models on test rows, so split.test cannot be 0.")
    store = Store(Folder.at(settings.store.path, settings.storage))
    store.check_is_ours()
    if f"{store.folder}/".startswith(f"{Folder.at(str(settings.data.path), settings.storage)}/"):
        raise InputError("store.path lies inside data.path, where its files would be read as data.")
    run = _Run(store, settings)
    try:
        state, fingerprint = store.state(), _fingerprint(settings)
        if state.current and fingerprint == state.settled:
            return run.close(
                "unchanged", "Neither the files nor the settings have changed since the last run."
            )
        decision, source = _decide(job, store, state.current)
        return run.settle(decision, source, state.current, fingerprint)
    except BaseException as error:
        with suppress(OSError, TallwideError):
            if record := next((it for it in store.state().runs if it["run"] == run.name), None):
                error.add_note(
                    f"The run had already ended as {record['action']!r}: "
                    f"the current version is {record['version']}."
                )
            elif isinstance(error, Exception):
                run.close("failed", redact(str(error) or type(error).__name__, settings.storage))
        raise


def _fingerprint(settings: Settings) -> str:
    from tallwide.data.files import list_files

    files = [
        (str(file), file.size, file.version)
        for file in list_files(str(settings.data.path), settings.storage)[1]
    ]
    # Only what was set, so that a release with a new setting does not count as a change.
    return xxh3_128_hexdigest(
        json.dumps([files, settings.public(exclude_defaults=True)], sort_keys=True).encode()
    )


def _decide(job: Job, store: Store, current: str | None) -> tuple["Decision", "Source"]:
    def check(source: "Source") -> None:
        from tallwide.training.checks import check_job

        check_job(source, job.settings)

    def work(source: "Source", team: "Team") -> tuple["Decision", "Source"]:
        from tallwide.operations.challenge import challenge

        return challenge(
            _champion(store.version(current)) if current else None, job.settings, source, team
        ), source

    return job.run(work, check)


def _champion(folder: Folder) -> "Champion":
    from tallwide.model.folder import load_model
    from tallwide.operations.challenge import Champion

    return Champion(*load_model(folder), json.loads(folder.read("result.json")))


class _Run:
    """Every run ends in one change to the store's state, a record, a report and the hook."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.store, self.settings, self.name, self.started = store, settings, new_name(), time.perf_counter()

    def settle(
        self, decision: "Decision", source: "Source", champion: str | None, fingerprint: str
    ) -> Result:
        entries: dict[str, Any] = {
            "comparison": decision.comparison,
            "columns": decision.inspection.columns,
            "notes": decision.inspection.notes,
        }
        about = None
        if trained := decision.challenger:
            from tallwide.api.training import save_trained

            folder = self.store.version(self.name)
            try:
                folder.write(MARKER, "")
                result = save_trained(trained, source, self.settings, folder, folder, self.started)
            except BaseException:
                folder.discard()
                raise
            metric = next(iter(result.metrics), None)
            about = {"metric": metric, "loss": result.metrics.get(metric), "rows": result.rows["train"]}
            entries |= {
                "challenger": self.name,
                "metrics": result.metrics,
                "rows": result.rows,
                "notes": [*decision.inspection.notes, *result.notes],
            }

        def decided(state: State) -> tuple[State, str, str]:
            if about:
                state = replace(state, versions=state.versions | {self.name: about})
            if state.current != champion:
                return state, "kept", f"{state.current} became current while this run was working."
            state = replace(state.promoting(self.name) if decision.promote else state, settled=fingerprint)
            return state, "promoted" if decision.promote else "kept", decision.reason

        return self._finish(decided, entries)

    def close(self, action: str, reason: str) -> Result:
        return self._finish(lambda state: (state, action, reason), {})

    def _finish(self, decided: Any, entries: dict[str, Any]) -> Result:
        state = self.store.change(partial(self._recorded, decided, entries.get("comparison")))
        record, folder = state.runs[-1], self.store.run(self.name)
        if self.name in state.versions:
            (version := self.store.version(self.name)).mark(version.files())
        blank: dict[str, Any] = {"challenger": None, "comparison": None, "columns": [], "notes": []}
        entries = (
            blank
            | record
            | entries
            | {"store": str(self.store.folder), "out": str(folder), "history": state.runs}
        )
        result = Result("retrain", entries | {"seconds": time.perf_counter() - self.started})
        result.save(folder)
        self.store.remove_abandoned(state)
        hook = self.settings.retrain.notify
        if hook and (trouble := notify(hook, record["action"], record["reason"], result.to_json())):
            return Result("retrain", result.to_dict() | {"notes": [*result.notes, trouble]})
        return result

    def _recorded(self, decided: Any, comparison: dict[str, Any] | None, state: State) -> State:
        state, action, reason = decided(state)
        losses = {f"{side}_loss": comparison and comparison[side] for side in ("champion", "challenger")}
        record = {"run": self.name, "action": action, "reason": reason, "version": state.current, **losses}
        return state.with_run(record).retaining(self.settings.store.keep)

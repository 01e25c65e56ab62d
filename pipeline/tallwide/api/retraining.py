"""`retrain`, and `models` for the store that it fills."""

import json
import os
import shlex
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from xxhash import xxh3_128_hexdigest

from tallwide.api.job import Config, Job
from tallwide.api.keywords import with_keywords
from tallwide.api.tracking import check_tracking, tracked
from tallwide.errors import InputError, TallwideError, listing
from tallwide.operations.notify import notify
from tallwide.operations.store import State, Store, new_name
from tallwide.output import MARKER, Folder
from tallwide.results import Result
from tallwide.settings.schema import Settings
from tallwide.storage import redact

if TYPE_CHECKING:
    from tallwide.api.training import TrainResult
    from tallwide.data.io.source import Source
    from tallwide.execution.workers import Workers
    from tallwide.operations.champion import Champion
    from tallwide.operations.promotion import Decision


@with_keywords
def retrain(config: Config = None, **settings: Any) -> Result:
    """Train on the data as it is now, and promote the model in `store.path` unless it is worse."""
    return retrain_job(Job.of(None, config, settings))


def models(
    store: str | os.PathLike[str],
    action: Literal["list", "promote", "rollback", "accept", "exclude", "include"] = "list",
    version: str | None = None,
    *,
    files: str | os.PathLike[str] | None = None,
    storage: Mapping[str, Any] | None = None,
) -> Result:
    """List a store's versions, make one current, or go back to the one that was current before.

    After a run found broken data, `accept` lets the next one train on it. `exclude` leaves out the files that
    it blamed, or those at `files`, and `include` takes back every exclusion.
    """
    opened = Store(Folder.at(store, storage or {}))
    state = opened.existing_state()
    edits: dict[str, Callable[[State], State]] = {
        "promote": lambda now: now.promoting(str(version)),
        "rollback": State.rolled_back,
        "accept": State.accepting,
        "exclude": lambda now: now.excluding(_identities(files, storage or {}) if files else []),
        "include": State.including,
    }
    if (
        action not in ("list", *edits)
        or (action == "promote") != bool(version)
        or (files and action != "exclude")
    ):
        raise InputError(
            "Use `list`, `promote VERSION`, `rollback`, `accept`, `exclude [FILES]` or `include`."
        )
    if action != "list":
        state = opened.change(edits[action])
    versions = [
        {"version": name, "current": name == state.current, **about} for name, about in state.versions.items()
    ]
    entries = {"store": str(opened.folder), "action": action, "current": state.current, "versions": versions}
    accepted = [{"check": check, "column": column} for check, column in state.accepted]
    return Result(
        "models", entries | {"accepted": accepted, "excluded": [it["path"] for it in state.excluded]}
    )


def _identities(location: str | os.PathLike[str], storage: Mapping[str, Any]) -> list[dict[str, Any]]:
    from tallwide.data.io.files import list_files

    return [file.identity for file in list_files(os.fspath(location), storage)[1]]


def retrain_job(job: Job) -> Result:
    settings = job.settings
    if not settings.store.path:
        raise InputError("Say where the models are kept, with store.path.")
    if not (settings.split.test or settings.split.column):
        raise InputError("retrain compares models on test rows, so split.test cannot be 0.")
    check_tracking(settings)
    store = Store(Folder.at(settings.store.path, settings.storage))
    store.check_is_ours()
    if f"{store.folder}/".startswith(f"{Folder.at(str(settings.data.path), settings.storage)}/"):
        raise InputError("store.path lies inside data.path, where its files would be read as data.")
    run = _Run(store, settings)
    try:
        state, fingerprint = store.state(), _fingerprint(settings)
        if state.current and fingerprint == (state.settled or "").partition(":")[0]:
            still = " The data still looks broken, as the run before says." * bool(state.blocked)
            return run.close(
                "unchanged", f"Neither the files nor the settings have changed since the last run.{still}"
            )
        decision, source = _decide(job, store, state)
        return run.settle(decision, source, state, fingerprint)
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
    from tallwide.data.io.listing import list_table

    table = list_table(settings)
    files: list[Any] = [list(it.identity.values()) for it in table.files]
    # A commit can delete rows or rename a column, and leave the files alone.
    files += [table.snapshot.version, str(table.snapshot.schema)] if table.snapshot else []
    # Only what was set, so that a release with a new setting does not count as a change.
    return xxh3_128_hexdigest(
        json.dumps([files, settings.public(exclude_defaults=True)], sort_keys=True).encode()
    )


def _decide(job: Job, store: Store, state: State) -> tuple["Decision", "Source"]:
    from tallwide.operations.champion import Champion

    champion = Champion.load(store.version(state.current)) if state.current else None
    if champion and champion.model.target.name != job.settings.data.target:
        champion = None
    known = champion.model.provenance.stored_kinds | champion.model.stored_kinds if champion else {}

    def check(source: "Source") -> None:
        from tallwide.training.checks import check_job

        check_job(source, job.settings, "retrain")

    def work(source: "Source", workers: "Workers") -> tuple["Decision", "Source"]:
        from tallwide.operations.promotion import run_gate

        decision = run_gate(
            champion, state.accepted, (state.settled or "").partition(":")[2], job.settings, source, workers
        )
        return _explained(
            decision, champion, store
        ) if champion and decision.checked.faults else decision, source

    readings = champion.model.provenance.readings if champion else {}
    return replace(job, key_kinds=known, readings=readings, excluded=state.excluded).run(work, check)


def _explained(decision: "Decision", champion: "Champion", store: Store) -> "Decision":
    """With the reason, and with only those files blamed that can go without taking learned rows along."""
    learned = {file["path"] for file in champion.files}
    faults = [(fault, paths if learned.isdisjoint(paths) else []) for fault, paths in decision.checked.faults]
    command = f"tallwide models {shlex.quote(str(store.folder))}"
    findings = "; ".join(fault.text for fault, _ in faults[:3])
    reason = f"{findings[0].upper()}{findings[1:]}. Mend the data, or run `{command} accept` to train on it"
    if any(paths for _, paths in faults):
        reason += f", or `{command} exclude` to leave those files out"
    return replace(decision, reason=f"{reason}.", checked=replace(decision.checked, faults=faults))


class _Run:
    """Every run ends in one change to the store's state, a record, a report and the hook."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.store, self.settings, self.name, self.started = store, settings, new_name(), time.perf_counter()
        self.trained: TrainResult | None = None

    def settle(self, decision: "Decision", source: "Source", began: State, fingerprint: str) -> Result:
        files = {it["path"]: {name: it[name] for name in ("path", "size", "version")} for it in source.files}
        blocked = [
            {"check": fault.check, "column": fault.column, "files": [files[it] for it in paths]}
            for fault, paths in decision.checked.faults
        ]
        notes = decision.checked.notes
        if began.excluded:
            notes.append(
                f"Excluded, while they stay unchanged: {listing(it['path'] for it in began.excluded)}."
            )
        entries: dict[str, Any] = {
            "comparison": decision.comparison,
            "columns": decision.checked.columns,
            "faults": [asdict(fault) | {"files": paths} for fault, paths in decision.checked.faults],
            "notes": notes,
        }
        about = None
        if trained := decision.challenger:
            from tallwide.api.training import save_trained
            from tallwide.operations.champion import PROFILE

            assert decision.profile
            folder = self.store.version(self.name)
            others = {PROFILE: decision.profile.model_dump_json().encode()}
            try:
                folder.write(MARKER, "")
                result = self.trained = save_trained(
                    trained, source, self.settings, folder, folder, self.started, others=others
                )
            except BaseException:
                folder.discard()
                raise
            metric = next(iter(result.metrics), None)
            about = {
                "metric": metric,
                "loss": result.metrics.get(metric),
                "rows": result.get("rows_learned", result.rows["train"]),
            }
            entries |= {
                "challenger": self.name,
                "metrics": result.metrics,
                "rows": result.rows,
                "rows_learned": result.get("rows_learned"),
                "notes": [*notes, *result.notes],
            }

        def decided(state: State) -> tuple[State, str, str]:
            if about:
                state = replace(state, versions=state.versions | {self.name: about})
            if state.current != began.current:
                return state, "kept", f"{state.current} became current while this run was working."
            if (state.accepted, state.excluded) == (began.accepted, began.excluded):
                state = replace(state, settled=f"{fingerprint}:{decision.content}", blocked=blocked)
            if decision.promote:
                state = replace(state.promoting(self.name), accepted=[])
            action = "promoted" if decision.promote else "unchanged" if decision.is_unchanged else "kept"
            return state, action, decision.reason

        return self._finish(decided, entries)

    def close(self, action: str, reason: str) -> Result:
        return self._finish(lambda state: (state, action, reason), {})

    def _finish(self, decided: Any, entries: dict[str, Any]) -> Result:
        state = self.store.change(partial(self._recorded, decided, entries.get("comparison")))
        record, folder = state.runs[-1], self.store.run(self.name)
        if self.name in state.versions:
            (version := self.store.version(self.name)).mark(version.files())
        blank: dict[str, Any] = {
            "challenger": None,
            "comparison": None,
            "columns": [],
            "faults": [],
            "notes": [],
        }
        entries = (
            blank
            | record
            | entries
            | {"store": str(self.store.folder), "out": str(folder), "history": state.runs}
        )
        result = Result("retrain", entries | {"seconds": time.perf_counter() - self.started})
        result.save(folder)
        self.store.remove_abandoned(state)
        result = result.with_entries(tracked(result, self.settings, self.trained))
        hook = self.settings.retrain.notify
        if hook and (trouble := notify(hook, record["action"], record["reason"], result.to_json())):
            return result.with_entries({"notes": [*result.notes, trouble]})
        return result

    def _recorded(self, decided: Any, comparison: dict[str, Any] | None, state: State) -> State:
        state, action, reason = decided(state)
        losses = {f"{side}_loss": comparison and comparison[side] for side in ("champion", "challenger")}
        losses["metric"] = comparison and comparison["metric"]
        record = {"run": self.name, "action": action, "reason": reason, "version": state.current, **losses}
        return state.with_run(record).retaining(self.settings.store.keep)

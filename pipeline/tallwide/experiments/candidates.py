"""The candidates of `compare`, from what the job lists."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tallwide.errors import InputError
from tallwide.learners import learner
from tallwide.settings import catalogue
from tallwide.settings.schema import ModelSettings, Settings
from tallwide.settings.sources import job_settings

MAX_CANDIDATES = 500


@dataclass(frozen=True)
class Candidate:
    name: str
    settings: Settings
    """The job, with this candidate's learner and steps."""


def candidates_of(settings: Settings) -> list[Candidate]:
    listed = settings.compare.candidates
    if not listed:
        named = "kind" in settings.model.model_fields_set
        listed = [settings.model.kind] if named else list(catalogue.names(catalogue.LEARNERS))
    found: dict[str, Candidate] = {}
    for candidate in itertools.chain.from_iterable(_expand(it, settings) for it in listed):
        if found.setdefault(candidate.name, candidate) != candidate:
            raise InputError(f"Two of compare.candidates are called {candidate.name!r}. Give each a `name`.")
        if len(found) > MAX_CANDIDATES:
            raise InputError(
                f"compare.candidates gives more than {MAX_CANDIDATES} candidates, which is the limit."
            )
    return list(found.values())


def _expand(entry: dict[str, Any] | str, settings: Settings) -> Iterator[Candidate]:
    given: dict[str, Any] = {"kind": entry} if isinstance(entry, str) else dict(entry)
    given |= given.pop("params", {})
    label, kinds = given.pop("name", None), given.pop("kind", None) or given.pop("model", settings.model.kind)
    for kind in kinds if isinstance(kinds, list) else [kinds]:
        job_settings(model=kind)
        axes = {key: value if _is_axis(kind, key, value) else [value] for key, value in given.items()}
        for values in itertools.product(*axes.values()):
            chosen = dict(zip(axes, values, strict=True))
            shown = [
                f"{key}={_text(value)}" for key, value in chosen.items() if not label or len(axes[key]) > 1
            ]
            title = f"{label} {kind}" if label and isinstance(kinds, list) else label or kind
            yield Candidate(" ".join([str(title), *shown]), _with(settings, kind, chosen))


def _is_axis(kind: str, key: str, value: Any) -> bool:
    """A list gives a candidate for each entry, unless the setting itself takes that list."""
    if not isinstance(value, list) or not value or key.endswith("_constraints"):
        return False
    if key == "steps":
        return all(isinstance(each, list) for each in value)
    if options := learner(kind).options:
        with suppress(InputError):
            return not options.checked({key: value}, kind)
    return True


def _with(settings: Settings, kind: str, chosen: dict[str, Any]) -> Settings:
    model: Any = settings.model.model_dump() if kind == settings.model.kind else {"kind": kind, "params": {}}
    for key, value in chosen.items():
        if key != "steps":
            (model if key in ModelSettings.model_fields else model["params"])[key] = value
    preprocess = settings.preprocess.model_dump() | {key: chosen[key] for key in chosen.keys() & {"steps"}}
    checked = job_settings(model=model, preprocess=preprocess)
    return settings.updated({"model": checked.model, "preprocess": checked.preprocess})


def _text(value: Any) -> str:
    if isinstance(value, dict):
        options = ", ".join(f"{key}={_text(each)}" for key, each in value.items() if key != "kind")
        return f"{value.get('kind', '')}({options})"
    return "+".join(map(_text, value)) or "none" if isinstance(value, list) else str(value)

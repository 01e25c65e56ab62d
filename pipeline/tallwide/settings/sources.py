"""One job from a TOML file, then flags or keywords, then `--set`; the later wins."""

import os
import shlex
import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from tallwide.errors import InputError, suggestion
from tallwide.settings.flags import FLAGS
from tallwide.settings.schema import Settings, TlsSettings
from tallwide.storage import is_url, redact

_PATHS = (
    "data.path",
    "out",
    "cluster.scratch",
    "store.path",
    "predict.model",
    *(f"cluster.tls.{it}" for it in TlsSettings.model_fields),
)


def job_settings(config: str | os.PathLike[str] | None = None, **overrides: Any) -> Settings:
    """Each override is a flag's name, a dotted key, or a section with a dict of its keys."""
    tree = _read_job_file(Path(config)) if config else {}
    for name, value in overrides.items():
        if value is not None:
            is_section = name in Settings.model_fields and isinstance(value, Mapping)
            _assign(tree, name if is_section or name not in FLAGS else FLAGS[name].key, value)
    try:
        return Settings.model_validate(tree) if tree else _defaults()
    except ValidationError as error:
        problems = {tuple(problem["loc"][:2]): problem for problem in reversed(error.errors())}
        raise InputError("\n".join(map(_explain, reversed(problems.values())))) from None


@cache
def _defaults() -> Settings:
    return Settings()


def known_keys(section: type[BaseModel] = Settings, prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        yield prefix + (field.alias or name)
        if isinstance(field.default, BaseModel):
            yield from known_keys(type(field.default), f"{prefix}{name}.")


def _read_job_file(path: Path) -> dict[str, Any]:
    try:
        tree = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the job file {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    folder = path.absolute().parent
    anchor_paths(tree, folder)
    _upgrade_plan([tree.get("model"), tree.get("blend")])
    hook = tree.get("retrain", {}).get("notify") if isinstance(tree.get("retrain"), dict) else None
    if isinstance(hook, str) and hook.startswith("./"):
        tree["retrain"]["notify"] = f"{shlex.quote(str(folder))}/{hook}"
    elif isinstance(hook, list) and hook and str(hook[0]).startswith("./"):
        hook[0] = str(folder / hook[0])
    return tree


def _upgrade_plan(part: Any) -> None:
    """The plans that 0.4 saved hold two choices that are no longer made."""
    if isinstance(part, dict):
        for name in ("refit_leaves", "warmup_rounds"):
            part.pop(name, None)
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else []:
        _upgrade_plan(inner)


def anchor_paths(tree: dict[str, Any], folder: Path) -> None:
    """Makes the tree's relative paths relative to `folder`."""
    for key in _PATHS:
        *sections, name = key.split(".")
        table: Any = tree
        for section in sections:
            table = table.get(section) if isinstance(table, dict) else None
        if isinstance(table, dict) and isinstance(table.get(name), str) and not is_url(table[name]):
            table[name] = os.path.normpath(folder / os.path.expanduser(table[name]))


def _assign(tree: dict[str, Any], key: str, value: Any) -> None:
    # Column names may hold dots, so whatever follows augment.noise is one name.
    *parents, name = key.split(
        ".", 2 if key.startswith(("augment.", "data.groups.", "data.types.", "train.date_parts.")) else -1
    )
    for parent in parents:
        if not isinstance(tree.get(parent), dict):
            tree[parent] = {}
        tree = tree[parent]
    if isinstance(value, Mapping):
        existing = tree.get(name)
        plain = {inner: _plain(item) for inner, item in value.items()}
        if isinstance(existing, dict):
            tables = (existing.get("params"), plain.get("params"))
            if all(isinstance(it, dict) for it in tables):
                plain["params"] = existing["params"] | plain["params"]
            plain = existing | plain
        tree[name] = plain
    else:
        tree[name] = _plain(value)


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _explain(problem: Mapping[str, Any]) -> str:
    path = [it for it in problem["loc"] if isinstance(it, str)]
    key = ".".join(path if problem["type"] in ("extra_forbidden", "missing") else path[:2])
    if problem["type"] == "extra_forbidden":
        keys = list(known_keys())
        name = key.rpartition(".")[2]
        elsewhere = [known for known in keys if known.rpartition(".")[2] == name]
        if elsewhere:
            return f"Unknown setting {key!r}. Did you mean {elsewhere[0]!r}?"
        if isinstance(problem["input"], dict) and problem["input"] and "." not in key:
            key += f".{next(iter(problem['input']))}"
        return f"Unknown setting {key!r}. {suggestion(key, keys)}"
    message = problem["msg"].removeprefix("Value error, ")
    # Tables may hold credentials, so only plain values are repeated.
    plain = isinstance(problem["input"], str | int | float) and not key.startswith(
        ("storage", "cluster.options", "retrain.notify")
    )
    seen = redact(f" = {problem['input']!r}") if plain else ""
    return f"Setting{key and ' '}{key}{seen}: {message[0].lower()}{message[1:]}" + "." * (
        not message.endswith("?")
    )

"""Writes settings.md from the settings themselves: python docs/generate_settings.py"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel

from tallwide.learners import learner
from tallwide.preprocess.step import step_kind
from tallwide.settings import catalogue
from tallwide.settings.flags import FLAGS
from tallwide.settings.schema import Settings

_OPENING = """# Settings

A job's settings come from a TOML file (`--config job.toml`), then flags, then `--set section.key=value`; the
later wins. Paths in a file are relative to it. In Python, give a flag's name (`drop=["id"]`) or a section
(`model={"rounds": 200}`). `docs/generate_settings.py` writes this page.
"""
_FLAGS = {flag.key: f"`--{name.replace('_', '-')}`" for name, flag in FLAGS.items()}


def _rows(section: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        key = prefix + (field.alias or name)
        if isinstance(field.default, BaseModel):
            yield from _rows(type(field.default), f"{key}.") if prefix else ()
            continue
        kinds = [field.annotation] if get_origin(field.annotation) is Literal else get_args(field.annotation)
        kinds = [it for it in kinds if it is not type(None)]
        listed = all(get_origin(it) is Literal for it in kinds)
        choices = [f"`{choice}`" for it in kinds if listed for choice in get_args(it)]
        default = (
            "required"
            if field.is_required()
            else ""
            if field.default is None
            else f"`{json.dumps(field.default)}`"
        )
        meaning = " ".join(str(field.description).split()) + (
            f" One of {', '.join(choices)}." if choices else ""
        )
        yield f"| `{key}` {_FLAGS.get(key, '')} | {default} | {meaning} |".replace("  ", " ")


def _table(title: str, rows: list[str]) -> str:
    return "\n".join([f"## {title}", "", "| setting | default | meaning |", "| --- | --- | --- |", *rows, ""])


def reference() -> str:
    sections = {
        name: type(it.default)
        for name, it in Settings.model_fields.items()
        if isinstance(it.default, BaseModel)
    }
    learners = {kind: learner(kind).options for kind in catalogue.names(catalogue.LEARNERS)}
    steps = {kind: step_kind(kind).options for kind in catalogue.names(catalogue.STEPS)}
    tables = [
        _table("Top level", list(_rows(Settings))),
        *(_table(f"[{name}]", list(_rows(section, f"{name}."))) for name, section in sections.items()),
        _table(
            "Learners' options, in `model.params`",
            [row for kind, it in learners.items() if it for row in _rows(it, f"{kind}: ")],
        ),
        _table(
            "Steps' options",
            [row for kind, it in steps.items() for row in _rows(it, f"{kind}: ") if ": columns" not in row],
        ),
        "Every step also takes `columns`: names or patterns. Unset, it takes every column that suits it.\n",
    ]
    return "\n".join([_OPENING, *tables])


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(reference())

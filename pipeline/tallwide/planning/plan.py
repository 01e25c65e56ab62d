"""A plan: a value, with its reason, for each setting that the job left open."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tomlkit
from pydantic import BaseModel

from tallwide.settings.schema import Settings

_LEFT_OUT = {"compare", "retrain", "study"}
_HEADING = """# The plan of this model: the job's settings, and every choice that was made for it.
# `tallwide train DATA --config plan.toml` fits the model again. Edit a line to change that
# choice, or delete it to have the choice made anew.
"""
_CHOSEN_BY_FIT = {
    "rounds": "where the fit ended",
    "schedule": "the trees that validation rows chose",
    "members": "what each member's validation rows chose",
}


class Choice(NamedTuple):
    value: Any
    reason: str


class Plan(BaseModel, frozen=True):
    choices: dict[str, Choice] = {}
    """By setting, such as `model.trend`."""
    left_out: dict[str, str] = {}
    """Why each column that `train.predictors` lacks was left out."""

    @classmethod
    def of(cls, key: str, value: Any, reason: str) -> "Plan":
        return cls(choices={key: Choice(value, reason)})

    def __or__(self, later: "Plan") -> "Plan":
        return Plan(choices=self.choices | later.choices, left_out=self.left_out | later.left_out)

    @property
    def values(self) -> dict[str, Any]:
        return {key: choice.value for key, choice in self.choices.items()}

    def entries(self) -> dict[str, dict[str, Any]]:
        """For a result."""
        dumped = self.model_dump(mode="json", exclude_none=True)["choices"].items()
        return {key: {"value": it, "reason": why} for key, (it, why) in dumped if it is not None}

    def after_fit(self, settings: Settings, members: Sequence[Mapping[str, Any]]) -> "Plan":
        """With what validation rows chose during the fit, so that the next one need not ask them."""
        model, first = settings.updated(self.values).model, members[0]
        shared = {name: it for name, it in first.items() if all(each.get(name) == it for each in members)}
        own = [{name: it for name, it in each.items() if name not in shared} for each in members]
        changes = {name: None for each in own for name in each if name != "params"} | shared
        changes |= {"params": model.params | shared.get("params", {}), "members": own if any(own) else None}
        choices = {
            f"model.{name}": Choice(value, _CHOSEN_BY_FIT.get(name, "had the lowest validation loss"))
            for name, value in (changes | {"tree_sizes": None}).items()
            if value != getattr(model, name)
        }
        return self | Plan(choices=choices)

    def to_toml(self, settings: Settings) -> str:
        planned = settings.updated(self.values).public(exclude_defaults=True)
        tree: dict[str, Any] = {"seed": settings.seed} | {
            name: planned[name] for name in planned if name not in _LEFT_OUT
        }
        tree["model"] = {"kind": settings.model.kind} | tree.get("model", {})
        # The data is named on the command line, and a time limit has had its say in the rounds.
        del tree["data"]["path"]
        for name in ("max_seconds", "save_predictions"):
            tree.get("train", {}).pop(name, None)
        if settings.study.replicates:
            tree["study"] = {"replicates": settings.study.replicates}
        document = tomlkit.parse(_HEADING)
        for section, values in sorted(tree.items(), key=lambda pair: isinstance(pair[1], dict)):
            document[section] = self._table(section, values) if isinstance(values, dict) else _item(values)
        return document.as_string()

    def _table(self, section: str, values: dict[str, Any]) -> Any:
        table = tomlkit.table()
        for name, value in sorted(values.items(), key=lambda pair: isinstance(pair[1], dict)):
            choice, item = self.choices.get(f"{section}.{name}"), _item(value, inline=False)
            if choice and isinstance(value, dict):
                item.comment(choice.reason)
            elif choice:
                table.add(tomlkit.comment(choice.reason))
            table[name] = item
        return table


def _item(value: Any, inline: bool = True) -> Any:
    """Long lists get a line for each entry. TOML has no null, which is the same as leaving a value out."""
    if isinstance(value, dict):
        table = tomlkit.inline_table() if inline else tomlkit.table()
        table.update({name: _item(it) for name, it in value.items() if it is not None})
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(_item(it) for it in value if it is not None)
        return array.multiline(not inline and len(array.as_string()) > 70)
    return value

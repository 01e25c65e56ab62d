"""The options of one learner or step."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import ValidationError

from tallwide.errors import InputError, suggestion
from tallwide.settings.schema import SettingsSection


class Options(SettingsSection):
    @classmethod
    def checked(cls, given: Mapping[str, Any], owner: str) -> Self:
        for name in set(given) - set(cls.model_fields):
            hint = suggestion(name, cls.model_fields) if cls.model_fields else "It has none."
            raise InputError(f"{name!r} is not an option of {owner}. {hint}")
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problem = error.errors()[0]
            reason = problem["msg"].removeprefix("Value error, ")
            raise InputError(f"Option {problem['loc'][0]!r} of {owner}: {reason}.") from None

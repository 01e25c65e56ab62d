"""How `model.crosses` is written and shown."""

from collections.abc import Mapping
from typing import Literal

_Span = Literal["13 weeks", "week", "day", "8 hours", "3 hours", "hour"]
Grain = Literal["value", "range", _Span, "day of week", "hour of day", "quarter hour of day"]


def cross_label(grains: Mapping[str, str]) -> str:
    return " x ".join(name if it == "value" else f"{name} ({it})" for name, it in grains.items())

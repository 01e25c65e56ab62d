"""A boosting schedule: stages, each with its rounds and its tree parameters.

Here every stage holds all its parameters. In `model.schedule` each holds only those that change.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

Schedule = list[dict[str, Any]]


def parameters_of(stage: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in stage.items() if name != "rounds"}


def total_rounds(schedule: Sequence[Mapping[str, Any]]) -> int:
    return sum(stage["rounds"] for stage in schedule)


def expanded(stages: Sequence[Mapping[str, Any]], rounds: int | None) -> Schedule:
    """From `model.schedule`. `rounds` cuts it short, or lengthens its last stage."""
    schedule: Schedule = []
    for stage in stages:
        schedule.append({**parameters_of(schedule[-1] if schedule else {}), **stage})
    if rounds:
        schedule[-1]["rounds"] += max(rounds - total_rounds(schedule), 0)
    return between(schedule, 0, rounds or total_rounds(schedule))


def abridged(schedule: Schedule) -> Schedule:
    """For `model.schedule`."""
    return [
        {name: value for name, value in stage.items() if parameters_of(before).get(name) != value}
        for before, stage in pairwise([{}, *schedule])
    ]


def between(schedule: Schedule, start: int, stop: int) -> Schedule:
    """The part that covers these rounds."""
    part, end = [], 0
    for stage in schedule:
        begin, end = end, end + stage["rounds"]
        if (rounds := min(end, stop) - max(begin, start)) > 0:
            part.append({"rounds": rounds, **parameters_of(stage)})
    return part

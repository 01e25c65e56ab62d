"""A page for each command's result."""

from collections.abc import Mapping
from typing import Any

from tallwide.report.page import Page
from tallwide.report.pages import (
    compare,
    evaluate,
    explain,
    export,
    inspect,
    jobs,
    models,
    monitor,
    predict,
    retrain,
    schedule,
    study_bins,
    study_local,
    study_noise,
    study_size,
    study_variance,
    train,
)

_COMMANDS = (inspect, train, compare, predict, evaluate, explain, export, monitor)
_OPERATIONS = (retrain, models, schedule, jobs)
_STUDIES = (study_size, study_noise, study_variance, study_bins, study_local)
_PAGES = {
    it.__name__.rpartition(".")[2].replace("_", " "): it.page for it in (*_COMMANDS, *_OPERATIONS, *_STUDIES)
}


def page_of(result: Mapping[str, Any]) -> Page:
    return _PAGES[result["command"]](result)

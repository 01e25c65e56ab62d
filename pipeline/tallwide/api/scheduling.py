"""`schedule`."""

import os
from pathlib import Path
from typing import Any

from tallwide.api.keywords import with_keywords
from tallwide.errors import InputError
from tallwide.operations.installing import set_crontab_entry, set_systemd_units
from tallwide.operations.schedule import Timetable, entry_name
from tallwide.results import Result
from tallwide.settings.sources import job_settings
from tallwide.storage import is_url

_RUNS_SHOWN = 3


@with_keywords
def schedule(
    config: str | os.PathLike[str], *, install: bool = False, remove: bool = False, **settings: Any
) -> Result:
    """The cron line, systemd units or Kubernetes CronJob that retrain a job; can install or remove them."""
    path = Path(config).resolve()
    # An entry can be removed after its job file has gone.
    job = job_settings(None if remove and not path.exists() else path, **settings)
    kind, name = job.schedule.kind, entry_name(path)
    if kind == "kubernetes" and (install or remove):
        raise InputError(
            "A CronJob is only printed. Pipe it to `kubectl apply -f -` or `kubectl delete -f -`."
        )
    if remove:
        (set_crontab_entry if kind == "cron" else set_systemd_units)(name, None)
        return Result("schedule", {"action": "removed", "kind": kind, "name": name})

    written = job_settings(path)
    if job.model_copy(update={"schedule": written.schedule}) != written:
        raise InputError("A scheduled run reads only the job file, so put these settings there.")
    if not (job.data.path and job.data.target and job.store.path):
        raise InputError(f"{path} must set data.path, data.target and store.path to be retrained.")
    if kind == "kubernetes" and not (is_url(job.data.path) and is_url(job.store.path)):
        notes = [
            "The pod sees none of this machine's folders: use URLs for data.path and store.path, "
            "or add volumes."
        ]
    else:
        notes = []
    timetable = Timetable(path, job.schedule)
    if kind == "cron":
        text = timetable.crontab_line()
        if install:
            set_crontab_entry(name, text)
    elif kind == "systemd":
        units = timetable.systemd_units()
        text = "\n".join(f"# {file}\n{content}" for file, content in units.items())
        if install:
            set_systemd_units(name, units)
    else:
        text = timetable.kubernetes_manifest(job.retrain.kept_exit_code)
    times = {
        "timezone": timetable.zone_name or "this machine's zone",
        "next_runs": timetable.next_runs(_RUNS_SHOWN),
    }
    return Result(
        "schedule",
        {
            "action": "installed" if install else "printed",
            "kind": kind,
            "name": name,
            "text": text,
            **times,
            "notes": notes,
        },
    )

"""`submit`, and `jobs` for those that were detached."""

import time
from functools import partial
from pathlib import Path
from typing import Any

from tallwide.api.commands import ON_A_TABLE, WITH_A_MODEL, WRITES
from tallwide.api.job import Config
from tallwide.api.keywords import with_keywords
from tallwide.api.retraining import retrain
from tallwide.errors import InputError
from tallwide.execution.session import Session
from tallwide.operations import detached
from tallwide.operations.store import new_name
from tallwide.results import Result
from tallwide.settings.schema import ClusterSettings, Settings
from tallwide.settings.sources import anchor_paths, job_settings

_CANCEL_SECONDS = 20


@with_keywords
def submit(config: Config = None, *, detach: bool = False, **settings: Any) -> Result:
    """Run the job's `command`. With `detach`, leave it running beside the scheduler and return at once."""
    job = job_settings(config, **settings)
    command = job.command or ("retrain" if job.store.path else "train")
    if command in WRITES and not job.out:
        raise InputError(f"A {command} job needs somewhere to write: set `out`, or pass --out DIR.")
    if command in WITH_A_MODEL and not (job.predict.model or job.store.path):
        raise InputError(f"A {command} job needs a model: set predict.model or store.path.")
    if detach:
        return _detach(job, command)
    if command in WITH_A_MODEL:
        from tallwide.api.model import load

        model = load(str(job.predict.model or job.store.path), storage=job.storage)
        return getattr(model, command)(config=config, **settings)
    return (ON_A_TABLE | {"retrain": retrain})[command](config=config, **settings)


@with_keywords
def jobs(action: str = "list", job: str | None = None, *, config: Config = None, **settings: Any) -> Result:
    """`list` a scheduler's detached jobs, or get the `status` or `log` of one, or `cancel` it."""
    if action not in ("list", "status", "log", "cancel"):
        raise InputError("Use `list`, `status`, `log` or `cancel`.")
    with Session(_running_cluster(job_settings(config, **settings))) as session:
        ask = partial(session.client.run_on_scheduler, detached.act)
        answer = ask(action, job)
        deadline = time.monotonic() + _CANCEL_SECONDS
        while action == "cancel" and answer["state"] == "running" and time.monotonic() < deadline:
            time.sleep(0.2)
            answer = ask("status", answer["job"])
    return Result("jobs", {"action": action, **answer})


def _detach(job: Settings, command: str) -> Result:
    tree = job.model_dump(mode="json", exclude_unset=True, by_alias=True)
    anchor_paths(tree, Path.cwd())
    with Session(_running_cluster(job)) as session:
        session.workers()
        status = session.client.run_on_scheduler(detached.start, new_name(), command, tree)
    return Result("jobs", {"action": "submit", **status})


def _running_cluster(job: Settings) -> ClusterSettings:
    if not job.cluster.address:
        raise InputError("Detached jobs need a running cluster: give --scheduler ADDRESS or cluster.address.")
    return job.cluster

"""Nightly runs, as text for cron, systemd or Kubernetes, which do the scheduling."""

import math
import re
import shlex
import sys
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from croniter import CroniterError, croniter
from tzlocal import get_localzone
from xxhash import xxh3_64_hexdigest

from tallwide.errors import InputError
from tallwide.settings.schema import ScheduleSettings

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}
_FIELD = re.compile(r"(\*|(\d+|[a-z]{3})(-(\d+|[a-z]{3}))?)(/\d+)?", re.IGNORECASE)
_VALUES = (range(60), range(24), range(1, 32), range(1, 13), range(7))
_WEEKDAYS = ["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"]


def entry_name(job: Path) -> str:
    """The same for one job file, and different for every other."""
    stem = re.sub(r"[^a-z0-9]+", "-", job.stem.lower())[:24].strip("-") or "job"
    return f"tallwide-{stem}-{xxh3_64_hexdigest(bytes(job))[:8]}"


def _portable(place: int, field: str) -> str:
    """Sunday as 7, a range that wraps or has one value, and a step from one value all become lists."""
    if re.fullmatch(r"\*(/\d+)?", field):
        return field
    values: set[int] = set()
    for part in field.split(","):
        # croniter takes 2-2 for every value.
        alone = ["*"] * place + [re.sub(r"^(\w+)-\1(/\d+)?$", r"\1", part)] + ["*"] * (4 - place)
        found: list[Any] = croniter.expand(" ".join(alone))[0][place]
        values.update(_VALUES[place] if found == ["*"] else (it % 7 if place == 4 else it for it in found))
    runs = (
        [value for _, value in run] for _, run in groupby(enumerate(sorted(values)), lambda it: it[1] - it[0])
    )
    return ",".join(f"{it[0]}-{it[-1]}" if len(it) > 1 else str(it[0]) for it in runs)


@dataclass(frozen=True)
class Timetable:
    job: Path
    settings: ScheduleSettings

    def __post_init__(self) -> None:
        if not self.settings.cron:
            raise InputError(
                f'{self.job} has no schedule.cron. Add one, such as "0 2 * * *" for 02:00 every day.'
            )
        fields = self._written.split()
        try:
            # croniter knows extensions that cron itself does not.
            if len(fields) != 5 or not all(_FIELD.fullmatch(part) for it in fields for part in it.split(",")):
                raise CroniterError
            self.next_runs(1)
        except CroniterError:
            raise InputError(
                f"schedule.cron = {self.settings.cron!r} is not five cron fields that name a real time."
            ) from None
        if re.search(r"[\x00-\x1f\\]", f"{self.job}{sys.executable}"):
            raise InputError(
                f"{str(self.job)!r} cannot be scheduled: its path holds a backslash or a control character."
            )

    @property
    def _written(self) -> str:
        written = " ".join(str(self.settings.cron).split())
        return _NICKNAMES.get(written, written)

    @property
    def cron(self) -> str:
        """In forms that cron, croniter and Kubernetes all read alike."""
        return " ".join(_portable(place, it) for place, it in enumerate(self._written.lower().split()))

    @property
    def zone_name(self) -> str | None:
        """`None` if this machine's zone has no name, as when /etc/localtime is a copy."""
        return None if str(self.zone) == "local" else str(self.zone)

    @property
    def zone(self) -> ZoneInfo:
        try:
            return ZoneInfo(self.settings.timezone) if self.settings.timezone else get_localzone()
        except (ZoneInfoNotFoundError, ValueError):
            raise InputError(
                f"schedule.timezone = {self.settings.timezone!r} is not a zone such as 'Europe/Paris'."
            ) from None

    @property
    def name(self) -> str:
        return entry_name(self.job)

    @property
    def command(self) -> list[str]:
        return [sys.executable, "-P", "-m", "tallwide", "retrain", str(self.job)]

    def next_runs(self, count: int) -> list[str]:
        times = croniter(self.cron, datetime.now(self.zone), implement_cron_bug=True)
        return [times.get_next(datetime).isoformat(timespec="minutes") for _ in range(count)]

    def crontab_line(self) -> str:
        here, seasons = get_localzone(), (datetime(datetime.now().year, month, 1) for month in range(1, 13))
        if any(self.zone.utcoffset(time) != here.utcoffset(time) for time in seasons):
            raise InputError(
                f"cron runs in this machine's zone, {here}, not {self.zone}. Remove schedule.timezone, "
                "or use --kind systemd."
            )
        line = f"{shlex.join(self.command)} >> {shlex.quote(str(self.job.with_suffix('.log')))} 2>&1"
        # cron reads a bare % as the end of the command.
        escaped = line.replace("%", r"\%")
        return f"{self.cron} {escaped} # {self.name}"

    def systemd_units(self) -> dict[str, str]:
        program, *arguments = (word.replace("%", "%%").replace('"', '\\"') for word in self.command)
        words = " ".join(f'"{word}"' for word in [program, *(it.replace("$", "$$") for it in arguments)])
        calendars = "".join(
            f"OnCalendar={calendar} {self.zone_name or ''}".rstrip() + "\n" for calendar in self._calendars()
        )
        unit = f"[Unit]\nDescription=Retrain {self.name}\n\n"
        return {
            f"{self.name}.service": f"{unit}[Service]\nType=oneshot\nExecStart={words}\n",
            f"{self.name}.timer": (
                f"{unit}[Timer]\n{calendars}Persistent=true\n\n[Install]\nWantedBy=timers.target\n"
            ),
        }

    def kubernetes_manifest(self, kept_exit_code: int) -> str:
        import yaml

        if not self.zone_name:
            raise InputError("This machine's zone has no name to give Kubernetes. Set schedule.timezone.")
        _, _, days, _, weekdays = self.cron.split()
        if "*" not in (days, weekdays) and "*" in days + weekdays:
            raise InputError(
                f"With schedule.cron = {self.settings.cron!r}, cron needs both the day and the weekday, and "
                "Kubernetes either. Make one of them *."
            )
        settings = self.settings
        container = {
            "name": "retrain",
            "image": self.settings.image,
            "command": ["tallwide", "retrain", "/job/job.toml"],
            "resources": {
                "requests": {"cpu": settings.cpu, "memory": settings.memory},
                "limits": {"memory": settings.memory},
            },
            "envFrom": [{"secretRef": {"name": f"{self.name}-env", "optional": True}}],
            "volumeMounts": [{"name": "job", "mountPath": "/job", "readOnly": True}],
        }
        pod = {
            "restartPolicy": "Never",
            "containers": [container],
            "volumes": [{"name": "job", "secret": {"secretName": self.name}}],
        }
        # Bad input and a model that was kept are answers. A second try would find nothing changed, and pass.
        final = {"containerName": "retrain", "operator": "In", "values": sorted({2, kept_exit_code} - {0})}
        job = {
            "backoffLimit": 1,
            "activeDeadlineSeconds": math.ceil(settings.deadline_hours * 3_600),
            "podFailurePolicy": {"rules": [{"action": "FailJob", "onExitCodes": final}]},
            "template": {"spec": pod},
        }
        spec = {
            "schedule": self.cron,
            "timeZone": self.zone_name,
            "concurrencyPolicy": "Forbid",
            "jobTemplate": {"spec": job},
        }
        manifest = {
            "apiVersion": "batch/v1",
            "kind": "CronJob",
            "metadata": {"name": self.name},
            "spec": spec,
        }
        # A job file may hold credentials, so it travels as a Secret and is never printed.
        first = (
            f"# First: kubectl create secret generic {self.name} "
            f"--from-file=job.toml={shlex.quote(str(self.job))}\n"
        )
        return first + yaml.safe_dump(manifest, sort_keys=False)

    def _calendars(self) -> list[str]:
        expanded: list[list[Any]] = croniter.expand(self.cron)[0]
        minutes, hours, days, months = (
            ",".join(it if it == "*" else f"{it:02}" for it in field) for field in expanded[:4]
        )
        weekdays = "" if expanded[4] == ["*"] else ",".join(_WEEKDAYS[day % 7] for day in expanded[4]) + " "
        time = f"{hours}:{minutes}:00"
        _, _, written_days, _, written_weekdays = self.cron.split()
        if written_days.startswith("*") or written_weekdays.startswith("*"):
            return [f"{weekdays}*-{months}-{days} {time}"]
        # Given both, cron runs on either, where one systemd calendar would need both.
        return [f"*-{months}-{days} {time}", f"{weekdays}*-{months}-* {time}"]

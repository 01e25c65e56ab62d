"""Schedules, checked by the programs that run them."""

import os
import shutil
import subprocess
import time
from contextlib import nullcontext

import pytest
import yaml

import tallwide
from conftest import command, make_frame
from tallwide import InputError


def job_in(folder, cron="30 2 * * 1-5", more=""):
    folder = folder / "a 100% o'dd $HOME place"
    folder.mkdir(exist_ok=True)
    text = (
        '[data]\npath = "t.parquet"\ntarget = "y"\n[store]\npath = "store"\n[schedule]\ncron = '
        f'"{cron}"\n{more}'
    )
    (folder / "job.toml").write_text(text)
    return folder / "job.toml"


def test_next_runs_are_in_the_jobs_zone(tmp_path):
    job = job_in(tmp_path, more='timezone = "Asia/Kathmandu"')
    result = tallwide.schedule(job, kind="systemd")
    assert result.timezone == "Asia/Kathmandu" and all(it.endswith("T02:30+05:45") for it in result.next_runs)
    with pytest.raises(InputError, match="machine's zone"):
        tallwide.schedule(job)


@pytest.mark.parametrize("cron", ["0 2 * *", "61 2 * * *", "0 2 31 2 *", "0 2 L * *", "* * * * * touch x"])
def test_a_bad_time_is_refused(tmp_path, cron):
    with pytest.raises(InputError, match=r"schedule\.cron"):
        tallwide.schedule(job_in(tmp_path, cron))


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
@pytest.mark.parametrize("cron", ["30 2 * * 1-5", "*/20 1,13 1 jan-mar 0", "@daily"])
def test_systemd_accepts_the_units_and_agrees_on_the_time(tmp_path, cron):
    result = tallwide.schedule(job_in(tmp_path, cron, 'timezone = "UTC"'), kind="systemd")
    units = [part.split("\n", 1) for part in f"\n{result.text}".split("\n# ")[1:]]
    for name, text in units:
        (tmp_path / name).write_text(text)
    verified = subprocess.run(
        ["systemd-analyze", "verify", *(tmp_path / name for name, _ in units)], capture_output=True, text=True
    )
    assert (verified.returncode, verified.stderr) == (0, "")
    calendars = [line.partition("=")[2] for line in result.text.splitlines() if line.startswith("OnCalendar")]
    shown = subprocess.run(
        ["systemd-analyze", "calendar", *calendars],
        capture_output=True,
        text=True,
        env=os.environ | {"TZ": "UTC"},
    )
    soonest = min(line.split(maxsplit=3)[3] for line in shown.stdout.splitlines() if "Next elapse" in line)
    assert soonest[:16] == result.next_runs[0][:16].replace("T", " ")


def test_the_cronjob_fits_the_kubernetes_schema(tmp_path):
    import kubernetes_validate

    manifest = yaml.safe_load(command("schedule", job_in(tmp_path), "--kind", "kubernetes").stdout)
    kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)
    assert (manifest["spec"]["schedule"], manifest["spec"]["concurrencyPolicy"]) == ("30 2 * * 1-5", "Forbid")


@pytest.mark.skipif(
    not os.environ.get("TALLWIDE_TEST_CRON"),
    reason="edits the real crontab; set TALLWIDE_TEST_CRON=1 as root",
)
def test_real_cron_fires_a_retrain(tmp_path):
    def crontab(*arguments, **options):
        return subprocess.run(["crontab", *arguments], capture_output=True, text=True, **options).stdout

    job, original = job_in(tmp_path, "* * * * *"), crontab("-l")
    make_frame(200).to_parquet(job.parent / "t.parquet")
    others = f"{original}# someone else's\n0 0 1 1 * true\n"
    crontab("-", input=others)
    for _ in range(2):
        line = tallwide.schedule(job, install=True).text
    with subprocess.Popen(["cron", "-f"]) as daemon:
        try:
            assert crontab("-l") == f"{others}{line}\n"
            log, deadline = job.with_suffix(".log"), time.monotonic() + 150
            while not (log.exists() and "Promoted" in log.read_text()):
                assert time.monotonic() < deadline
                time.sleep(1)
            tallwide.schedule(job, remove=True)
            assert crontab("-l") == others
        finally:
            daemon.terminate()
            crontab("-", input=original)
    assert tallwide.load(job.parent / "store").target == "y"


@pytest.mark.parametrize(
    ("cron", "portable"),
    [
        ("0 2 * * 7", "0 2 * * 0"),
        ("0 2 * * fri-mon", "0 2 * * 0-1,5-6"),
        ("0 2-2 * * *", "0 2 * * *"),
        ("5/20 22-1 */2 Jan-MAR *", "5,25,45 0-1,22-23 */2 1-3 *"),
        ("0 2 1 * 0-7", "0 2 1 * 0-6"),
    ],
)
def test_every_kind_gets_a_form_that_it_reads_rightly(tmp_path, cron, portable):
    job = job_in(tmp_path, cron)
    assert tallwide.schedule(job).text.startswith(f"{portable} ")
    assert (
        yaml.safe_load(tallwide.schedule(job, kind="kubernetes", **{"schedule.timezone": "UTC"}).text)[
            "spec"
        ]["schedule"]
        == portable
    )


def test_a_cronjob_has_limits_and_does_not_hide_a_kept_model(tmp_path):
    job = job_in(tmp_path, more='kind = "kubernetes"\ntimezone = "UTC"\n[retrain]\nkept_exit_code = 3')
    spec = yaml.safe_load(tallwide.schedule(job).text)["spec"]["jobTemplate"]["spec"]
    assert spec["podFailurePolicy"]["rules"][0]["onExitCodes"]["values"] == [2, 3]
    assert spec["activeDeadlineSeconds"] and spec["template"]["spec"]["containers"][0]["resources"]["limits"]
    with pytest.raises(InputError, match="Kubernetes either"):
        tallwide.schedule(job, **{"schedule.cron": "0 2 */2 * mon"})


def test_a_zone_with_no_name_is_not_passed_on(tmp_path, monkeypatch):
    from zoneinfo import TZPATH, ZoneInfo

    with open(f"{TZPATH[0]}/Asia/Tokyo", "rb") as file:
        copied = ZoneInfo.from_file(file, key="local")
    monkeypatch.setattr("tallwide.operations.schedule.get_localzone", lambda: copied)
    job = job_in(tmp_path, "0 2-2 * * *")
    assert "OnCalendar=*-*-* 02:00:00\n" in tallwide.schedule(job, kind="systemd").text
    with pytest.raises(InputError, match=r"schedule\.timezone"):
        tallwide.schedule(job, kind="kubernetes")


@pytest.mark.parametrize("lingers", ["yes", "no"])
def test_a_users_timer_is_installed_only_if_it_outlives_their_login(tmp_path, monkeypatch, lingers):
    for name, printed in (("systemctl", ""), ("loginctl", lingers)):
        (tmp_path / name).write_text(f"#!/bin/sh\necho {printed}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with nullcontext() if lingers == "yes" else pytest.raises(tallwide.TallwideError, match="enable-linger"):
        tallwide.schedule(job_in(tmp_path), kind="systemd", install=True)
    assert len(list(tmp_path.glob("systemd/user/*"))) == 2 * (lingers == "yes")

"""Schedules, checked by the programs that run them."""

import os
import shutil
import subprocess
import time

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

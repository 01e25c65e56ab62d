"""Putting a schedule into the user's crontab or systemd, and taking it out."""

import os
import subprocess
from pathlib import Path

from tallwide.errors import InputError, TallwideError


def set_crontab_entry(name: str, line: str | None) -> None:
    """Replaces or removes the line that ends with our name. Every other line stays byte for byte."""
    listed = _run("crontab", "-l", check=False)
    if listed.returncode and b"no crontab" not in listed.stderr.lower():
        raise TallwideError(
            f"The crontab cannot be read, so it was left alone: {listed.stderr.decode().strip()}"
        )
    lines = listed.stdout.removesuffix(b"\n").split(b"\n") if listed.stdout else []
    wanted = [it for it in lines if not it.endswith(f" # {name}".encode())] + (
        [os.fsencode(line)] if line else []
    )
    if wanted != lines:
        _run("crontab", "-", text=b"".join(it + b"\n" for it in wanted))


def set_systemd_units(name: str, units: dict[str, str] | None) -> None:
    as_root = os.geteuid() == 0
    configuration = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    folder = Path("/etc/systemd/system") if as_root else configuration / "systemd" / "user"
    systemctl = ["systemctl"] if as_root else ["systemctl", "--user"]
    # This fails, before anything is written, where no systemd is running.
    _run(*systemctl, "daemon-reload")
    if units is not None and not as_root:
        lingers = _run(
            "loginctl", "show-user", str(os.geteuid()), "--property=Linger", "--value", check=False
        )
        if lingers.stdout.strip() != b"yes":
            raise TallwideError(
                "A user's timer stops when they log out, so none was installed. Run `loginctl enable-linger` "
                "and try again, or use --kind cron."
            )
    for path in (folder / f"{name}.{suffix}" for suffix in ("service", "timer")):
        if path.exists() and f"Description=Retrain {name}".encode() not in path.read_bytes():
            raise InputError(f"tallwide did not write {path}, so it was left alone. Move it away.")
    if units is None:
        _run(*systemctl, "disable", "--now", f"{name}.timer", check=False)
        for suffix in ("service", "timer"):
            (folder / f"{name}.{suffix}").unlink(missing_ok=True)
    else:
        folder.mkdir(parents=True, exist_ok=True)
        for file, text in units.items():
            (folder / file).write_text(text)
    _run(*systemctl, "daemon-reload")
    if units is not None:
        _run(*systemctl, "enable", "--now", f"{name}.timer")


def _run(*command: str, text: bytes | None = None, check: bool = True) -> subprocess.CompletedProcess[bytes]:
    try:
        done = subprocess.run(command, input=text, capture_output=True, env=os.environ | {"LC_ALL": "C"})
    except FileNotFoundError:
        raise TallwideError(f"{command[0]} is not installed on this machine.") from None
    if check and done.returncode:
        raise TallwideError(f"`{' '.join(command)}` failed: {done.stderr.decode(errors='replace').strip()}")
    return done

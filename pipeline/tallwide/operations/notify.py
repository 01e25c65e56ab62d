"""Telling the operator how a run ended."""

import os
import subprocess
from collections.abc import Sequence

_SECONDS = 120


def notify(command: Sequence[str], action: str, reason: str, result_json: str) -> str | None:
    """Runs the hook without a shell. Returns what went wrong, if anything, since the run itself stands."""
    environment = os.environ | {"TALLWIDE_ACTION": action, "TALLWIDE_REASON": reason.replace("\0", "")}
    try:
        # Its output joins the log, and leaves standard output to the result.
        code = subprocess.run(
            command, input=result_json.encode(), stdout=2, env=environment, timeout=_SECONDS
        ).returncode
    except subprocess.TimeoutExpired:
        return f"retrain.notify did not end within {_SECONDS} s."
    except OSError as error:
        return f"retrain.notify could not be run: {error.strerror}."
    return f"retrain.notify exited with {code}." if code else None

"""The `tallwide` program: its streams, signals and exit codes."""

import logging
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from typing import NoReturn

import tallwide
from tallwide import progress
from tallwide.cli.parser import build_parser
from tallwide.errors import InputError, TallwideError
from tallwide.execution import imports
from tallwide.storage import redact

_HANG_UP = getattr(signal, "SIGHUP", None)
_STOP_SIGNALS = [it for it in (signal.SIGINT, signal.SIGTERM, _HANG_UP) if it]


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    arguments = parser.parse_args(argv)
    if arguments.version:
        print(f"tallwide {tallwide.__version__}")
        return 0
    if arguments.command is None:
        parser.print_help(sys.stderr)
        return 2
    try:
        from tallwide.cli.commands import dispatch

        with progress.shown(in_logs=True), redirect_stdout(sys.stderr):
            result, code = dispatch(arguments)
    except KeyboardInterrupt as stop:
        print("Stopped.", *getattr(stop, "__notes__", ["Nothing was written."]), file=sys.stderr)
        return 130
    except (TallwideError, OSError) as error:
        print(redact(f"Error: {error}"), *getattr(error, "__notes__", []), sep="\n", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except Exception:
        print(redact(traceback.format_exc()), file=sys.stderr)
        return 1
    with suppress(BrokenPipeError):
        print(result.to_json() if arguments.json else result, flush=True)
    return code


def run() -> NoReturn:
    for number in _STOP_SIGNALS:
        # nohup asks that a hang-up be ignored.
        if number != _HANG_UP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    if not os.environ.get("TALLWIDE_DEBUG"):
        # Dask logs a traceback for each fault that we recover from, or explain ourselves.
        logging.disable(logging.ERROR)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    imports.process_is_ours = True
    # Arrow's own allocator would keep the memory that reading took.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    code = main()
    with suppress(BrokenPipeError):
        sys.stdout.flush()
        sys.stderr.flush()
    # Everything is closed by now, and tearing down the imports would take a noticeable moment.
    os._exit(code)


def _stop(number: int, frame: object) -> None:
    # A second Ctrl-C must not cut the cleaning up short.
    for each in _STOP_SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    raise KeyboardInterrupt

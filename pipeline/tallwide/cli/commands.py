"""From parsed arguments to the public functions."""

import json
import sys
from argparse import Namespace
from typing import Any

import tallwide
from tallwide.api.commands import ON_A_TABLE, WITH_A_MODEL, WRITES
from tallwide.errors import InputError
from tallwide.results import Result
from tallwide.settings.conditions import parse_value
from tallwide.settings.flags import FLAGS
from tallwide.settings.schema import Settings
from tallwide.settings.sources import job_settings


def dispatch(arguments: Namespace) -> tuple[Result, int]:
    """The result and the exit code."""
    command, data = arguments.command, getattr(arguments, "data", None)
    options = _options(arguments)
    if command == "schedule":
        return tallwide.schedule(install=arguments.install, remove=arguments.remove, **options), 0
    settings = job_settings(**options)
    result = _run(arguments, data, options, settings)
    if result.get("alert"):
        return result, settings.monitor.exit_code
    return result, settings.retrain.kept_exit_code if result.get("action") == "kept" else 0


def _run(arguments: Namespace, data: str | None, options: dict[str, Any], settings: Settings) -> Result:
    command = arguments.command
    if command in WRITES and not settings.out:
        raise InputError(f"Say where to write the {WRITES[command]} with --out DIR.")
    if command == "demo":
        from tallwide.demo import demo

        return demo(**options)
    if command in WITH_A_MODEL:
        model = tallwide.load(arguments.model_path, storage=settings.storage)
        kept = {"keep": arguments.keep} if "keep" in arguments else {}
        return getattr(model, command)(data=data, **kept, **options)
    if command == "submit":
        return tallwide.submit(detach=arguments.detach, **options)
    if command == "jobs":
        return tallwide.jobs(arguments.action, arguments.name, **options)
    if command == "retrain":
        return tallwide.retrain(**options)
    if command == "models":
        named = {"files" if arguments.action == "exclude" else "version": arguments.name}
        return tallwide.models(arguments.store, arguments.action, **named, storage=settings.storage)
    return ON_A_TABLE[f"study {arguments.study}" if command == "study" else command](data, **options)


def _options(arguments: Namespace) -> dict[str, Any]:
    options = {flag.key: getattr(arguments, name, None) for name, flag in FLAGS.items()}
    options |= {"overwrite": getattr(arguments, "overwrite", None), "config": arguments.config}
    if arguments.command == "submit" and arguments.config == "-":
        # How a detached job gets its settings.
        return json.load(sys.stdin)
    for assignment in arguments.set:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as model.rounds=200; {key!r} has no value.")
        # Moved to the end, so that the later wins.
        options.pop(key.strip(), None)
        options[key.strip()] = parse_value(text.strip())
    return options

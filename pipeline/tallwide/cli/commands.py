"""From parsed arguments to the public functions."""

from argparse import Namespace
from typing import Any

import tallwide
from tallwide.errors import InputError
from tallwide.results import Result
from tallwide.settings.conditions import parse_value
from tallwide.settings.flags import FLAGS
from tallwide.settings.sources import job_settings


def dispatch(arguments: Namespace) -> Result:
    command, data = arguments.command, getattr(arguments, "data", None)
    options = _options(arguments)
    settings = job_settings(**options)
    if command in ("train", "predict") and not settings.out:
        raise InputError(
            f"Say where to write the {'model' if command == 'train' else 'predictions'} with --out DIR."
        )
    if command == "demo":
        from tallwide.demo import demo

        return demo(**options)
    if command in ("predict", "evaluate"):
        model = tallwide.load(arguments.model_path, storage=settings.storage)
        if command == "predict":
            return model.predict(data, keep=arguments.keep, **options)
        return model.evaluate(data, **options)
    if command == "study":
        return getattr(tallwide.study, arguments.study)(data, **options)
    return getattr(tallwide, command)(data, **options)


def _options(arguments: Namespace) -> dict[str, Any]:
    options = {flag.key: getattr(arguments, name, None) for name, flag in FLAGS.items()}
    options |= {"overwrite": getattr(arguments, "overwrite", None), "config": arguments.config}
    for assignment in arguments.set:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as model.rounds=200; {key!r} has no value.")
        # Moved to the end, so that the later wins.
        options.pop(key.strip(), None)
        options[key.strip()] = parse_value(text.strip())
    return options

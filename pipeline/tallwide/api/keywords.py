"""Showing a function's common settings in `help()` and in editors, from the one place that defines them."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from tallwide.settings.flags import FLAGS, FLAGS_OF
from tallwide.settings.schema import Settings

F = TypeVar("F", bound=Callable[..., Any])
_OTHERS = """Any other setting goes in a dict named after its section, such as `split={"test": 0.1}`,
or in the job file at `config`. docs/settings.md lists them all."""


def with_keywords(function: F) -> F:
    """Adds the flags of the command with the function's name, which reach it through `**settings`."""
    *named, rest = (signature := inspect.signature(function)).parameters.values()
    flags = {it: FLAGS[it] for it in FLAGS_OF[function.__name__] if it not in signature.parameters}
    lines = []
    for name, flag in flags.items():
        kind = list[str] if flag.repeats else _type_of(flag.key)
        # Such a keyword is also the name of a section.
        kind = kind | dict if name in Settings.model_fields and "." in flag.key else kind
        named.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind | None)
        )
        shown = inspect.formatannotation(kind).removesuffix(" | None")
        lines.append(f"{name}: {flag.help.removesuffix(' (repeats)')}\n    {shown}; the setting {flag.key}")
    function.__signature__ = signature.replace(parameters=[*named, rest])  # type: ignore[attr-defined]
    keywords = textwrap.indent("\n".join(lines), "    ")
    function.__doc__ = f"{inspect.getdoc(function)}\n\nCommon keywords:\n{keywords}\n\n{_OTHERS}"
    return function


def _type_of(key: str) -> Any:
    kind: Any = Settings
    for name in key.split("."):
        kind = kind.model_fields[name].annotation
    return kind

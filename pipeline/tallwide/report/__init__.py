"""Results as pages. Each command has a module with `page(result)`; `text` and `html` show any page."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from tallwide.report.page import Page


def page_of(result: Mapping[str, Any]) -> Page:
    return import_module(f"tallwide.report.pages.{result['command'].replace(' ', '_')}").page(result)

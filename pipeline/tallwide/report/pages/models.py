from collections.abc import Mapping
from typing import Any

from tallwide.report.page import Page, Section, counted


def page(result: Mapping[str, Any]) -> Page:
    versions = result["versions"]
    table = [
        {
            "version": it["version"],
            "": "current" if it["current"] else "",
            "test loss": it["loss"],
            "training rows": it["rows"],
        }
        for it in versions
    ]
    answer = (
        f"{result['store']} has {counted(len(versions), 'version')}; "
        f"the current one is {result['current'] or 'not yet set'}."
    )
    return Page("Model store", answer, [Section("Versions", table=table, in_summary=True)], tidy=versions)

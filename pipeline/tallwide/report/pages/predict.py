from collections.abc import Mapping
from typing import Any

from tallwide.errors import listing
from tallwide.report.page import Page, counted


def page(result: Mapping[str, Any]) -> Page:
    answer = f"Wrote {counted(result['rows'], 'row')} to {result['out']}, with {listing(result['columns'])}."
    return Page(
        "Predictions", answer, notes=result["notes"], tidy=[{"rows": result["rows"], "out": result["out"]}]
    )

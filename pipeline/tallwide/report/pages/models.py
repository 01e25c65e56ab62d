from tallwide.errors import listing
from tallwide.report.page import Entry, Page, Section, counted
from tallwide.settings.losses import METRIC_NAMES


def page(result: Entry) -> Page:
    versions = result["versions"]
    table = [
        {
            "version": it["version"],
            "": "current" if it["current"] else "",
            "metric": METRIC_NAMES.get(it.get("metric")),
            "on its test rows": it["loss"],
            "training rows": it["rows"],
        }
        for it in versions
    ]
    answer = (
        f"{result['store']} has {counted(len(versions), 'version')}; "
        f"the current one is {result['current'] or 'not yet set'}."
    )
    notes = []
    if accepted := [f"{it['check']} {it['column']}".strip() for it in result.get("accepted", [])]:
        notes.append(f"Until the next promotion, these checks let the data pass: {listing(accepted)}.")
    if excluded := result.get("excluded"):
        notes.append(f"Excluded, while they stay unchanged: {listing(excluded)}.")
    return Page("Model store", answer, [Section("Versions", table=table, in_summary=True)], notes, versions)

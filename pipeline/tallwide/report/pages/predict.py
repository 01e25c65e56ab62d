from tallwide.errors import listing
from tallwide.report.page import Entry, Page, counted
from tallwide.report.pages.evaluate import reasons_text


def page(result: Entry) -> Page:
    answer = (
        f"Wrote {counted(result['rows'], 'row')} to {result['out']}, with {listing(result['columns'], 12)}."
    )
    if flagged := result["outside_domain"]:
        answer += (
            f" Outside the applicability domain: {counted(sum(flagged.values()), 'row')}: "
            f"{reasons_text(flagged)}."
        )
    return Page(
        "Predictions", answer, notes=result["notes"], tidy=[{"rows": result["rows"], "out": result["out"]}]
    )

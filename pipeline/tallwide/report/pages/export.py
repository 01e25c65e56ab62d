from tallwide.errors import listing
from tallwide.report.page import Entry, Page, Section, counted, figure


def page(result: Entry) -> Page:
    answer = (
        f"Wrote {result['out']} ({figure(result['bytes'] / 1e6)} MB), "
        f"which gives {listing(result['outputs'], 12)}. "
        f"On {counted(result['rows'], 'trial row')} it differs from predict by at most "
        f"{result['largest_difference']:.1g}."
    )
    inputs = [
        {"input": it["name"], "holds": it["holds"], "null": repr(it["null"]) if "null" in it else "NaN"}
        for it in result["inputs"]
    ]
    return Page("Export", answer, [Section("Inputs", table=inputs, in_summary=True)], tidy=inputs)

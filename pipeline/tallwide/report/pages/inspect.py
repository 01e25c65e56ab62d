from tallwide.report.page import Entry, Page, Section, counted


def page(result: Entry) -> Page:
    columns = result["columns"]
    files = (
        f" in {counted(result['files'], 'file')} ({result['bytes'] / 1e6:,.1f} MB)" if result["files"] else ""
    )
    table = [
        {
            "column": it["name"],
            "type": it["type"],
            "role": f"{it['role']}: {it['reason']}" if it["reason"] else it["role"],
        }
        for it in columns
    ]
    answer = f"{counted(result['rows'], 'row')} and {counted(len(columns), 'column')}{files}."
    return Page(
        "The table", answer, [Section("Columns", table=table, in_summary=True)], result["notes"], columns
    )

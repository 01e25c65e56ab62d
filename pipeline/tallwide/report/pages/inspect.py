from tallwide.report.page import Entry, Page, Section, counted


def page(result: Entry) -> Page:
    columns = result["columns"]
    files = (
        f" in {counted(result['files'], 'file')} ({result['bytes'] / 1e6:,.1f} MB)" if result["files"] else ""
    )
    any_read = any(it.get("reading") for it in columns)
    table = [
        {
            "column": it["name"],
            "type": it["type"],
            **({"read as": it["reading"] or ""} if any_read else {}),
            "role": f"{it['role']}: {it['reason']}" if it["reason"] else it["role"],
        }
        for it in columns
    ]
    answer = f"{counted(result['rows'], 'row')} and {counted(len(columns), 'column')}{files}."
    if snapshot := result.get("snapshot"):
        answer += f" This is version {snapshot['version']} of the {snapshot['format'].title()} table."
    return Page(
        "The table", answer, [Section("Columns", table=table, in_summary=True)], result["notes"], columns
    )

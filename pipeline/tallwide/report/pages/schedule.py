from tallwide.report.page import Entry, Page


def page(result: Entry) -> Page:
    if result["action"] == "removed":
        return Page("Schedule", f"{result['name']} is no longer in {result['kind']}.")
    # As comments, so that the whole output can be piped to crontab or kubectl.
    installed = [f"Installed in {result['kind']}."] if result["action"] == "installed" else []
    remarks = [
        *installed,
        *result["notes"],
        f"Next runs ({result['timezone']}): {', '.join(result['next_runs'])}",
    ]
    text = "\n".join([result["text"].rstrip("\n"), *(f"# {remark}" for remark in remarks)])
    return Page("Schedule", "", verbatim=text, tidy=[{"next_run": time} for time in result["next_runs"]])

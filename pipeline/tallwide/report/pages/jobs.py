from tallwide.report import pages
from tallwide.report.page import Entry, Page, Section, counted


def page(result: Entry) -> Page:
    if result["action"] == "list":
        jobs = result["jobs"]
        return Page(
            "Jobs",
            f"{counted(len(jobs), 'detached job')}.",
            [Section("Jobs", table=jobs, in_summary=True)],
            tidy=jobs,
        )
    if result["action"] == "log":
        return Page("Log", "", verbatim=result["log"].rstrip() or "Nothing is logged yet.")
    answer = f"Job {result['job']} ({result['runs']}): {result['state']}."
    if result["action"] == "submit":
        answer += (
            f" Follow it with `tallwide jobs status|log|cancel {result['job']}` and the same --config "
            "or --scheduler."
        )
    outcome = pages.page_of(result["result"]).answer if result["result"] else result["error"] or ""
    return Page("Job", f"{answer} {outcome}".strip(), tidy=[{"job": result["job"], "state": result["state"]}])

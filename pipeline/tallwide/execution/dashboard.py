"""A route for the local scheduler, added through Dask's `http.routes` setting, that starts the dashboard.

Loading Bokeh takes most of a second, which a job that nobody watches need not pay.
"""

from functools import cache
from typing import Any

from distributed.http.utils import RequestHandler


@cache
def _start(scheduler: Any) -> None:
    from distributed.dashboard.scheduler import connect

    connect(scheduler.http_application, scheduler.http_server, scheduler)


class _FirstVisit(RequestHandler):
    def get(self) -> None:
        _start(self.server)
        self.redirect("status")


routes: list[tuple[str, Any, dict[str, Any]]] = [("/", _FirstVisit, {})]

"""A page as HTML that needs no network and runs no script."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader

from tallwide.report.page import Page, figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = [
    "#1f6fb2",
    "#d9730d",
    "#2e8b57",
    "#b23a68",
    "#6f5bb5",
    "#7a6a55",
    "#159a9c",
    "#8a8a1e",
    "#444444",
    "#e06fc0",
]
_STYLE = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.markersize": 4,
    # A dollar sign in a column's name is not the start of a formula.
    "text.parse_math": False,
    "svg.hashsalt": "tallwide",
}


def load_plotting() -> None:
    """Takes half a second, which a job can spend while it waits for its workers."""
    import matplotlib.backends.backend_svg
    import matplotlib.figure  # noqa: F401


def as_html(page: Page, whole_page: bool = True) -> str:
    environment = Environment(loader=PackageLoader("tallwide.report", "."), autoescape=True, trim_blocks=True)
    environment.filters |= {"figure": figure, "image": lambda draw: base64.b64encode(as_svg(draw)).decode()}
    return environment.get_template("page.html").render(page=page, whole_page=whole_page)


def as_svg(draw: Callable[["Figure"], None]) -> bytes:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine
    from matplotlib.rcsetup import cycler

    style: Any = _STYLE | {"axes.prop_cycle": cycler(color=_COLOURS)}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        canvas = Figure(figsize=(8.4, 3.8), layout="constrained")
        draw(canvas)
        # Laid out here, since saving would draw everything twice for that.
        ConstrainedLayoutEngine().execute(canvas)
        canvas.set_layout_engine(None)
        buffer = io.BytesIO()
        canvas.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()

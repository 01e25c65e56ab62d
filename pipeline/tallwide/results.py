"""What a job returns: one JSON object, which also shows itself as text, a page or a table."""

import copy
import json
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from tallwide.report.pages import page_of

if TYPE_CHECKING:
    import pandas as pd

    from tallwide.output import Folder

FORMAT = 1


class Result(Mapping[str, Any]):
    """Entries read as `result["rows"]` or `result.rows`."""

    def __init__(self, command: str, entries: Mapping[str, Any]) -> None:
        self._entries = _plain({"format": FORMAT, "command": command, **entries})

    def __getitem__(self, name: str) -> Any:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._entries:
            raise AttributeError(name)
        return self._entries[name]

    def with_entries(self, entries: Mapping[str, Any]) -> Self:
        other = copy.copy(self)
        other._entries = self._entries | _plain(entries)
        return other

    def to_dict(self) -> dict[str, Any]:
        return dict(self._entries)

    def to_json(self) -> str:
        return json.dumps(self._entries, indent=1, allow_nan=False)

    def to_html(self) -> str:
        """The report: one page that needs nothing else."""
        from tallwide.report.html import as_html

        return as_html(page_of(self._entries))

    def to_frame(self) -> "pd.DataFrame":
        """The main figures, one observation to a row."""
        import pandas as pd

        return pd.DataFrame(page_of(self._entries).tidy)

    def save(self, folder: "Folder") -> None:
        folder.write("result.json", self.to_json())
        folder.write("report.html", self.to_html())

    def __repr__(self) -> str:
        from tallwide.report.text import as_text

        return as_text(page_of(self._entries))

    def _repr_html_(self) -> str:
        from tallwide.report.html import as_html

        return as_html(page_of(self._entries), whole_page=False)


def _plain(value: Any) -> Any:
    """As JSON can hold it: a number that is not finite becomes null."""
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if value is None or isinstance(value, str | int) else str(value)

"""Dividing rows by one column: into its commonest values, or into bands."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tallwide.data.schema import Kind
from tallwide.data.values import is_null, value_text

SAMPLE_ROWS = 20_000
_MOST_LEVELS, _MOST_NUMBERS, _BANDS = 60, 12, 10


@dataclass(frozen=True)
class Segments:
    column: str
    names: list[str]
    """The last two are for other values and for nulls."""
    values: np.ndarray
    """The levels, or the edges between bands, in order."""
    are_bands: bool
    order: list[int]
    """In which to show them."""

    @classmethod
    def of(
        cls, column: str, kind: Kind, sample: np.ndarray, names: Mapping[int, str], zone: str | None
    ) -> "Segments":
        present = sample[~is_null(sample)]
        values, counts = np.unique(present, return_counts=True)
        if are_bands := kind != "text" and len(values) > _MOST_NUMBERS:
            values = np.unique(np.sort(present)[np.arange(1, _BANDS) * (len(present) - 1) // _BANDS])
            values = values[(values > present.min()) & np.isfinite(values)]
            edges = [value_text(it, kind, zone) for it in values]
            inner = (f"{low} to under {high}" for low, high in pairwise(edges))
            shown = [f"under {edges[0]}", *inner, f"{edges[-1]} or more"] if edges else ["any"]
        elif kind == "text":
            common = (it for it in values[np.argsort(-counts, kind="stable")].tolist() if it in names)
            values = np.array(sorted(list(common)[:_MOST_LEVELS]), np.uint64)
            shown = [names[it] for it in values.tolist()]
        else:
            shown = [value_text(it, kind, zone) for it in values]
        order = sorted(range(len(shown)), key=lambda at: shown[at] if kind == "text" else "")
        return cls(
            column, [*shown, "(other)", "(null)"], values, are_bands, [*order, len(shown), len(shown) + 1]
        )

    def codes(self, values: np.ndarray) -> np.ndarray:
        codes = self.values.searchsorted(values, side="right" if self.are_bands else "left")
        if not self.are_bands:
            codes[~np.isin(values, self.values)] = len(self.values)
        codes[is_null(values)] = len(self.names) - 1
        return codes

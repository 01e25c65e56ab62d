"""Permuted copies of predictors: the same distribution, and no link to anything else in the row."""

from collections.abc import Mapping
from dataclasses import dataclass

from tallwide.data.batch import Batch, Columns
from tallwide.hashing import choice


def copy_name(column: str, copy: int = 0) -> str:
    """No real column has such a name."""
    return f"{column}\0permuted {copy}"


@dataclass(frozen=True)
class Permutation:
    """Each row takes a value from a donor row that its key picks, so sorted files permute as well as any."""

    donors: Columns
    sources: Mapping[str, str]
    """The column that each new column is drawn from."""

    @property
    def columns(self) -> list[str]:
        return []

    def applied(self, batch: Batch) -> Batch:
        drawn = {}
        for name, source in self.sources.items():
            donors = self.donors[source]
            drawn[name] = donors[choice(batch.keys, len(donors), "permute", name)]
        return batch.with_columns(drawn)

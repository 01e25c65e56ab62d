"""Gaussian noise on predictors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tallwide.data.batch import Batch
from tallwide.data.schema import Kind
from tallwide.errors import InputError, suggestion
from tallwide.hashing import gaussian, mix
from tallwide.settings.schema import AugmentSettings, Settings
from tallwide.summaries import mean_and_deviation


@dataclass(frozen=True)
class Noise:
    """Standard deviations by column. A row always gets the same noise for one purpose and copy."""

    deviations: dict[str, float] = field(default_factory=dict)
    copies: int = 0
    purpose: str = "augment"

    @classmethod
    def of(cls, settings: AugmentSettings, sample: Batch, numeric: Sequence[str]) -> "Noise":
        if isinstance(settings.noise, dict):
            deviations = {name: settings.noise.get(name, 0.0) for name in numeric}
        else:
            deviations = {
                name: settings.noise * _deviation(sample[name]) for name in numeric if settings.noise
            }
        return cls({name: size for name, size in deviations.items() if size}, settings.copies)

    @property
    def columns(self) -> list[str]:
        return []

    def applied(self, batch: Batch, copy: int = 0) -> Batch:
        noisy = {
            name: batch[name].real + size * gaussian(batch.keys, self.purpose, name, copy)
            for name, size in self.deviations.items()
            if name in batch.columns
        }
        return batch.with_columns(noisy)

    def versions(self, batch: Batch) -> Iterator[Batch]:
        """The batch with noise, then each extra copy. Copies keep the key's low bits, and so its fold."""
        yield self.applied(batch)
        for copy in range(1, self.copies + 1):
            keys = mix(batch.keys, "copy", copy) << np.uint64(8) | batch.keys & np.uint64(255)
            yield replace(self.applied(batch, copy), keys=keys)


def check_noise(settings: Settings, kinds: Mapping[str, Kind], predictors: Sequence[str]) -> None:
    numeric = [name for name in predictors if kinds[name] == "number"]
    noise, errors = settings.augment.noise, settings.study.measurement_error
    for name in noise if isinstance(noise, dict) else []:
        # `study variance` lists each measured column in both tables, whichever becomes the target.
        if name not in numeric and not (name == settings.data.target and isinstance(errors, dict)):
            hint = "" if name in kinds else f" {suggestion(name, numeric)}"
            raise InputError(f"augment.noise names {name!r}, which is not a numeric predictor.{hint}")


def _deviation(values: np.ndarray) -> float:
    return mean_and_deviation(values[np.isfinite(values)])[1]

"""Each date or time column becomes numbers, which later steps can use."""

from collections.abc import Iterator

import numpy as np

from tallwide.data.batch import Columns
from tallwide.preprocess.calendar import DATE_PARTS, DAY, part_name, with_parts
from tallwide.preprocess.step import Stage, Step, StepKind, StepOptions

_CYCLES = DATE_PARTS[1:]


class DateParts(Step):
    zones: dict[str, str | None]

    def values(self, columns: Columns) -> Iterator[np.ndarray]:
        parts = with_parts(columns, self.zones)
        for name in self.inputs:
            yield columns[name].astype(np.float64) / DAY
            yield from (parts[part_name(name, it)] for it in _CYCLES)

    def known_zones(self) -> dict[str, str | None]:
        return self.zones


def learn(stage: Stage, options: StepOptions) -> DateParts | None:
    if not (names := stage.names(options, "time")):
        return None
    return DateParts(
        kind="date_parts",
        inputs=names,
        outputs=[part_name(name, it) for name in names for it in ("days", *_CYCLES)],
        zones={name: stage.zones.get(name) for name in names},
        summary=f"days since 1970, {', '.join(_CYCLES)}",
    )


STEP = StepKind(learn, DateParts, StepOptions)

"""`study variance`: how much of a measurement's variation each factor explains (section 20.3 of the book)."""

import fnmatch
from functools import partial
from typing import Any

import numpy as np

from tallwide import progress
from tallwide.data.io.source import Source
from tallwide.errors import InputError
from tallwide.execution.workers import Workers
from tallwide.experiments.cells import Cells, Design, gather_cells
from tallwide.experiments.components import estimate
from tallwide.settings.schema import Settings

MAX_FACTORS, MAX_MEASURED = 12, 2_000


def design_of(source: Source, settings: Settings) -> Design:
    schema, study = source.schema, settings.study
    factors: dict[str, list[str]] = {}
    for written in study.factors:
        chain = [written] if written in schema.types else [it.strip() for it in written.split("/")]
        for name in chain:
            schema.require(name, "--factor")
            if schema.kind(name) in ("nested", "empty"):
                raise InputError(f"The factor {name!r} holds only nulls, or lists.")
        factors |= {"/".join(chain[:depth]): chain[:depth] for depth in range(1, len(chain) + 1)}
    if not 0 < len(factors) <= MAX_FACTORS:
        raise InputError(f"Name from 1 to {MAX_FACTORS} columns that group the measurements, with --factor.")
    grouping = {name for columns in factors.values() for name in columns}
    numeric = [name for name in schema.types if schema.kind(name) == "number" and name not in grouping]
    measured = []
    for pattern in filter(None, [settings.data.target, *study.measured]):
        if not (matched := [pattern] if pattern in numeric else fnmatch.filter(numeric, pattern)):
            schema.require(pattern, "--target or study.measured")
            raise InputError(f"{pattern!r} cannot be measured: it must hold numbers, and not be a factor.")
        measured += matched
    if not 0 < len(measured) <= MAX_MEASURED:
        raise InputError(
            f"Name from 1 to {MAX_MEASURED:,} measured columns, with --target and study.measured."
        )
    for name in set(study.wanted or []) - set(factors):
        raise InputError(f"study.wanted names {name!r}, which is not one of the factors {list(factors)}.")
    return Design(factors, list(dict.fromkeys(measured)))


def study_variance(source: Source, settings: Settings, workers: Workers) -> dict[str, Any]:
    design = design_of(source, settings)
    names = list(design.factors)
    wanted = names[:1] if settings.study.wanted is None else settings.study.wanted
    with progress.stage(f"Summing {source.rows:,} rows"):
        cells, usable = gather_cells(design, source, workers) or (None, np.zeros(len(design.measured)))
    for name, rows in zip(design.measured, usable, strict=True):
        if not rows:
            raise InputError(f"No row of {source.name} has both {name!r} and every factor.")
    tasks = (partial(_split, names, wanted, name, index) for index, name in enumerate(design.measured))
    columns = workers.results([workers.submit(task, cells) for task in tasks], "Splitting the variance")
    noise = {it["column"]: float(f"{it['noise_sd']:.5g}") for it in columns}
    first, notes = columns[0], []
    if first["rows"] < usable[0]:
        notes.append(f"Used a sample of whole levels, with {first['rows']:,} of the {usable[0]:,} rows.")
    if not source.filters and usable[0] < source.rows:
        notes.append(f"Skipped {source.rows - usable[0]:,} rows that lack {first['column']!r} or a factor.")
    return {
        "target": first["column"],
        **{name: first[name] for name in ("rows", "method", "components", "noise_sd")},
        "wanted": wanted,
        "columns": columns,
        "settings": {"augment": {"noise": noise}, "study": {"measurement_error": noise}},
        "notes": notes,
    }


def _split(factors: list[str], wanted: list[str], column: str, index: int, cells: Cells) -> dict[str, Any]:
    counts, sums, squares = cells.sums[3 * index : 3 * index + 3]
    filled = counts > 0
    found = estimate(factors, cells.levels[:-1, filled], counts[filled], sums[filled], squares.sum())
    names = [*factors, "residual"]
    shares = found.variances / (found.variances.sum() or np.nan)
    sd_ranges = np.sqrt(np.quantile(found.draws, [0.025, 0.975], axis=1)).T
    share_ranges = np.quantile(found.draws / found.draws.sum(axis=0).clip(1e-300), [0.025, 0.975], axis=1).T
    rows = zip(names, [*found.levels, None], found.variances, shares, share_ranges, sd_ranges, strict=True)
    return {
        "column": column,
        "rows": int(counts.sum()),
        "method": found.method,
        "components": [
            {
                "name": name,
                "levels": levels,
                "sd": variance**0.5,
                "sd_low": sd[0],
                "sd_high": sd[1],
                "share": share,
                "low": low,
                "high": high,
            }
            for name, levels, variance, share, (low, high), sd in rows
        ],
        "noise_sd": float(found.variances[[name not in wanted for name in factors] + [True]].sum() ** 0.5),
    }

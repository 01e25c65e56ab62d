"""Generated tables with a known noise floor: python benchmarks/tables.py KIND ROWS FOLDER

Every table has a target `y` and a column `split` that marks a fifth of the rows as `test`. For a numeric
target the noise has standard deviation 1, so no model can reach an RMSE below 1.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

Columns = dict[str, np.ndarray | pa.Array]
_FILE_CELLS = 12_500_000


def _floats(values: np.ndarray) -> Columns:
    return {f"x{index}": column for index, column in enumerate(values)}


def _mixed(law: np.random.Generator, draw: np.random.Generator, rows: int) -> tuple[Columns, np.ndarray]:
    """44 floats, 9 of them with nulls, and 6 strings. 22 columns are irrelevant."""
    x = draw.standard_normal((44, rows), dtype=np.float32)
    columns = _floats(x.copy())
    signal = np.zeros(rows)
    for index in (0, 3, 6, 12, 16, 20, 25, 30, 35):
        missing = draw.random(rows) < 0.05
        columns[f"x{index}"] = pa.array(columns[f"x{index}"], mask=missing)
        # The signal follows what can be seen, so that nulls do not raise the floor.
        x[index, missing] = 0
        signal += 0.5 * missing * (index < 12)
    signal += (law.uniform(0.1, 0.5, 12) * law.choice([-1, 1], 12)) @ x[:12]
    signal += np.sin(2 * x[12:16]).sum(axis=0) / 2 + (x[16:18] > 0.5).sum(axis=0) * 0.8
    signal += 0.5 * x[18] * x[19] + 0.4 * np.abs(x[20]) + 0.3 * x[21] ** 2 + 0.5 * x[22] * (x[23] > 0)
    for index, (levels, effect) in enumerate([(4, 0.5), (12, 0.4), (60, 0.4), (1000, 0.3), (8, 0), (200, 0)]):
        codes = (levels * draw.random(rows) ** 2).astype(int)
        signal += effect * law.standard_normal(levels)[codes]
        columns[f"c{index}"] = pa.array([f"level {level}" for level in range(levels)]).take(codes)
    return columns, signal


def _dense(law: np.random.Generator, draw: np.random.Generator, rows: int) -> tuple[Columns, np.ndarray]:
    """40 clean floats that nearly all matter, mostly through interactions."""
    x = draw.standard_normal((40, rows), dtype=np.float32)
    signal = law.uniform(-0.25, 0.25, 40) @ x
    for first, second, third in law.integers(0, 38, (24, 3)):
        signal += (
            law.uniform(0.2, 0.5) * np.tanh(x[first]) * (x[second] if third % 2 else x[second] > x[third])
        )
    return _floats(x), signal


def _rules(law: np.random.Generator, draw: np.random.Generator, rows: int) -> tuple[Columns, np.ndarray]:
    """30 correlated floats that act through 60 rules of three or four thresholds: nothing is smooth."""
    x = draw.standard_normal((30, rows), dtype=np.float32)
    x += 0.6 * np.roll(x, 1, axis=0)
    signal = np.zeros(rows)
    for size in law.integers(3, 5, 60):
        tests = (
            law.choice([-1, 1]) * x[index] > law.normal(-0.2, 0.6) for index in law.choice(30, size, False)
        )
        signal += law.normal(0, 0.8) * np.all(list(tests), axis=0)
    return _floats(np.where(np.arange(30)[:, None] % 2, np.exp(x), x)), signal


def _wide(law: np.random.Generator, draw: np.random.Generator, rows: int) -> tuple[Columns, np.ndarray]:
    """1,000 floats, of which 60 matter."""
    x = draw.standard_normal((1000, rows), dtype=np.float32)
    used = law.choice(1000, 60, replace=False)
    return _floats(x), (0.9 ** np.arange(58)) @ np.tanh(x[used[:58]]) + 0.5 * x[used[58]] * (x[used[59]] > 0)


def _numeric(signal: np.ndarray, draw: np.random.Generator) -> np.ndarray:
    return (signal + draw.standard_normal(len(signal))).astype(np.float32)


def _rare(signal: np.ndarray, draw: np.random.Generator) -> np.ndarray:
    return (signal - 8.5 + draw.logistic(size=len(signal)) > 0).astype(np.int8)


def _classes(signal: np.ndarray, draw: np.random.Generator) -> np.ndarray:
    return np.digitize(_numeric(signal, draw), [0, 2.5]).astype(np.int8)


KINDS: dict[str, tuple[Callable[..., tuple[Columns, np.ndarray]], Callable[..., np.ndarray], int]] = {
    "mixed": (_mixed, _numeric, 50),
    "dense": (_dense, _numeric, 50),
    "rules": (_rules, _numeric, 50),
    "wide": (_wide, _numeric, 1000),
    "rare": (_mixed, _rare, 50),
    "multiclass": (_mixed, _classes, 50),
}


def write_table(kind: str, rows: int, folder: Path, seed: int = 0) -> Path:
    """Does nothing if the folder is complete already. A larger table starts with the smaller one's files."""
    if (folder / "_SUCCESS").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    predictors, outcome, width = KINDS[kind]
    size = _FILE_CELLS // width
    for part, start in enumerate(range(0, rows, size)):
        draw = np.random.default_rng([seed, part + 1])
        columns, signal = predictors(np.random.default_rng(seed), draw, min(size, rows - start))
        columns["y"] = outcome(signal, draw)
        columns["split"] = pa.array(["train", "test"]).take((draw.random(len(signal)) < 0.2).astype(np.int8))
        table = pa.table(columns)
        strings = [field.name for field in table.schema if pa.types.is_string(field.type)]
        pq.write_table(table, folder / f"part-{part:05}.parquet", use_dictionary=strings)
    (folder / "_SUCCESS").touch()
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("rows", type=int)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    write_table(**vars(parser.parse_args()))

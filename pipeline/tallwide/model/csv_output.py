"""Predictions as one CSV file, in which text stays text when a spreadsheet opens it."""

import json
import re
import shutil
import tempfile
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tallwide.data.readings import is_string
from tallwide.data.schema import kind_of
from tallwide.sizes import batch_rows

CSV_NAME = re.compile(r"\.(csv|tsv)(\.gz)?$", re.IGNORECASE)
_FORMULA, _NUMBER = r"^(\s*[-=+@]|[\t\r])", r"^[-+]?\d+(\.\d+)?$"


def write_csv(parts: Path, name: str, sink: IO[bytes]) -> None:
    """From a folder of Parquet files. `name` says whether to use tabs or gzip."""
    options = pyarrow.csv.WriteOptions(delimiter="\t" if ".tsv" in name.lower()[-7:] else ",")
    is_ascii = True
    with tempfile.TemporaryFile(dir=parts) as body:
        for path in sorted(parts.glob("*.parquet")):
            with pq.ParquetFile(path) as file:
                blank = pa.RecordBatch.from_pylist([], file.schema_arrow)
                for batch in (
                    file.iter_batches(batch_rows(blank.num_columns)) if file.metadata.num_rows else [blank]
                ):
                    names, lines = (
                        _harmless(pa.array(batch.schema.names)).to_pylist(),
                        pa.BufferOutputStream(),
                    )
                    pyarrow.csv.write_csv(
                        pa.table(list(map(_writable, batch.columns)), names), lines, options
                    )
                    body.write(written := lines.getvalue().to_pybytes())
                    is_ascii, options.include_header = is_ascii and written.isascii(), False
            path.unlink()
        body.seek(0)
        with pa.output_stream(sink, compression="gzip" if name.lower().endswith(".gz") else None) as stream:
            # Without the mark, Excel reads UTF-8 in the machine's own code page.
            stream.write(b"" if is_ascii else "\ufeff".encode())
            shutil.copyfileobj(body, stream)


def _writable(column: pa.Array) -> pa.Array:
    if kind_of(column.type) in ("nested", "text") and not is_string(column.type):
        values = (
            it.decode(errors="backslashreplace") if isinstance(it, bytes) else it for it in column.to_pylist()
        )
        column = pa.array(
            [it if isinstance(it, str | None) else json.dumps(it, default=str) for it in values], pa.string()
        )
    return _harmless(column) if is_string(column.type) else column


def _harmless(text: pa.Array) -> pa.Array:
    """An apostrophe goes before whatever a spreadsheet would run as a formula."""
    is_formula = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
    return (
        pc.if_else(is_formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)
        if is_formula.true_count
        else text
    )

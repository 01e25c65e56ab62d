"""CSV and TSV files as a source. DuckDB finds each one's dialect and cuts it into columns of text."""

import glob
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cache, partial, reduce
from itertools import chain
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
from fsspec import AbstractFileSystem

from tallwide import storage
from tallwide.data.io.files import File, codec_of
from tallwide.data.io.source import Source
from tallwide.data.io.staging import Part, Piece, fetched, in_pieces, source_of
from tallwide.data.schema import unify
from tallwide.errors import InputError
from tallwide.execution.cancelling import check_cancelled
from tallwide.settings.schema import CsvSettings
from tallwide.sizes import batch_rows

if TYPE_CHECKING:
    from tallwide.execution.workers import Workers

_DELIMITERS = "\t;,|"
_MOST_TITLE_ROWS, _HEAD_ROWS = 30, 1_000
_CELL_BYTES, _PACKED_CELL_BYTES = 6, 2
_LINE_BYTES = 2_000_000
# No extension may be fetched, and no file spilled into the working folder.
_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
}
_READ = f"""FROM read_csv(getvariable('path'), encoding = getvariable('encoding'),
    compression = getvariable('codec'), header = false, comment = '', hive_partitioning = false,
    auto_detect = false, columns = getvariable('types'), delim = getvariable('delimiter'), quote = '"',
    escape = getvariable('escape'), skip = getvariable('skipped'),
    max_line_size = {_LINE_BYTES}, buffer_size = {4 * _LINE_BYTES})"""
_SNIFF = """SELECT Delimiter, Escape, SkipRows, len(Columns) FROM sniff_csv($path, encoding = $encoding,
    compression = $codec, header = false, comment = '', hive_partitioning = false, all_varchar = true,
    sample_size = 2048, {})"""


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    escape: str
    skipped: int
    width: int


@dataclass(frozen=True)
class CsvFile:
    file: File
    keys: Mapping[str, pa.Scalar]
    options: CsvSettings

    def tables(
        self, database: Any, is_wanted: Callable[[str], bool], about: dict[str, Any]
    ) -> Iterator[pa.Table]:
        """At least one. `about` receives the `delimiter` and the `names` of all the columns."""
        self.file.check_unchanged()
        with self._opened(database) as given:
            dialect = self._dialect(database, given)
            types = {f"c{index}": "VARCHAR" for index in range(dialect.width)}
            # A query with parameters would hold its whole result in memory.
            for name, value in (given | asdict(dialect) | {"types": types}).items():
                database.execute(f"SET VARIABLE {name} = ?", [value])
            reader = database.sql(_READ).to_arrow_reader(batch_rows(dialect.width))
            first = next(reader, None) or pa.RecordBatch.from_pylist([], reader.schema)
            names, start = self._header(first)
            about |= {"delimiter": dialect.delimiter, "names": names}
            is_spaced = len(names) > 1 and all(str(it[start - 1]).startswith(" ") for it in first.columns[1:])
            wanted = [index for index, name in enumerate(names) if is_wanted(name)] or [0]
            for batch in chain([first.slice(start)], reader):
                check_cancelled()
                table = _without_empty_rows(pa.table(batch)).rename_columns(names).select(wanted)
                yield _trimmed(table) if is_spaced else table
        self.file.check_unchanged()

    @contextmanager
    def _opened(self, database: Any) -> Iterator[dict[str, Any]]:
        """What DuckDB needs to open it. Whatever goes wrong in the block is reported under its name."""
        import duckdb

        local = storage.is_local(self.file.filesystem)
        if not local:
            with suppress(duckdb.Error):
                database.unregister_filesystem(_OneFile.protocol)
            database.register_filesystem(_OneFile(self.file))
        path = glob.escape(self.file.path) if local else f"{_OneFile.protocol}://rows"
        try:
            yield {
                "path": path,
                "encoding": self.options.encoding,
                "codec": codec_of(self.file.path) or "none",
            }
        except (duckdb.Error, OSError, pa.ArrowException, UnicodeError) as error:
            self.file.check_unchanged()
            raise InputError(
                storage.redact(f"{self.file} cannot be read as CSV. {_explained(str(error))}")
            ) from None

    def _dialect(self, database: Any, given: dict[str, Any]) -> _Dialect:
        import duckdb

        def sniffed(delimiter: str | None, quote: str = '"', **options: Any) -> _Dialect:
            options |= {"quote": quote} | ({"delim": delimiter} if delimiter else {})
            query = _SNIFF.format(", ".join(f"{it} = ${it}" for it in options))
            mark, escape, skipped, width = database.execute(query, given | options).fetchall()[0]
            return _Dialect(mark, escape if escape == "\\" else '"', skipped, width)

        found = []
        # The sniffer favours many columns, and would skip a header to cut decimal commas.
        for delimiter in [self.options.delimiter] if self.options.delimiter else [None, *_DELIMITERS]:
            with suppress(duckdb.InvalidInputException):
                if (dialect := sniffed(delimiter, strict_mode=False)).width > 1 and not dialect.skipped:
                    return dialect
                found += [dialect] * (dialect.width > 1 and dialect.skipped <= _MOST_TITLE_ROWS)
        # If none suits every row, reading will name the first that is amiss.
        if found:
            return min(found, key=lambda it: it.skipped)
        with suppress(duckdb.InvalidInputException):
            # A quote that is never closed would make each line look like one field.
            if (dialect := sniffed(self.options.delimiter, quote="")).width > 1 and not dialect.skipped:
                return dialect
        return sniffed(self.options.delimiter, ignore_errors=True)

    def _header(self, first: pa.RecordBatch) -> tuple[list[str], int]:
        """The names, and where the rows start. A spreadsheet pads a title with empty cells."""
        rows = list(zip(*(it.to_pylist() for it in first.slice(0, _MOST_TITLE_ROWS).columns), strict=True))
        filled = [sum(bool(it and it.strip()) for it in row) for row in rows]
        if not any(filled):
            raise InputError(f"{self.file} has no header.")
        at = next(
            index for index, it in enumerate(filled) if 2 * it > max(filled) or (it == 1 and rows[index][-1])
        )
        return [(it or "").strip() or f"Unnamed: {index}" for index, it in enumerate(rows[at])], at + 1


@dataclass(frozen=True)
class CsvFiles:
    """A table that is no source yet, since only reading it shows where its rows are."""

    name: str
    files: list[CsvFile]
    is_wanted: Callable[[str], bool]

    @property
    def cells(self) -> float:
        """A guess."""
        return sum(
            it.file.size / (_PACKED_CELL_BYTES if codec_of(it.file.path) else _CELL_BYTES)
            for it in self.files
        )

    def head(self) -> Source | None:
        """The first rows of a single file. The first of several need not have every column."""
        if len(self.files) > 1:
            return None
        about: dict[str, Any] = {}
        with _database(1) as database:
            table = next(self.files[0].tables(database, self.is_wanted, about))[:_HEAD_ROWS]
        return self._source(self.files[:1], [(table, [Part.of("0", table)])], [about], None)

    def staged(self, workers: "Workers | None") -> Source:
        """Each file is read by one task, to that worker's scratch disk."""
        if workers is None:
            return self._source(self.files, *_stage(list(enumerate(self.files)), self.is_wanted, 0), None)
        sizes, runs = [it.file.size for it in self.files], dict[int, list[tuple[int, CsvFile]]]()
        share, passed = sum(sizes) / (4 * workers.threads), 0
        for index, each in enumerate(self.files):
            runs.setdefault(int(passed // share), []).append((index, each))
            passed += each.file.size
        # On a machine of our own, a task may take the cores that no other has.
        threads = (
            math.ceil(workers.threads / len(runs))
            if workers.ours
            else max(it.threads for it in workers.infos)
        )
        homes = workers.spread([sum(sizes[index] for index, _ in it) for it in runs.values()])
        tasks = [
            workers.submit(partial(_stage, it, self.is_wanted, threads), on=home)
            for it, home in zip(runs.values(), homes, strict=True)
        ]
        abouts = workers.results([workers.submit(lambda it: it[1], it) for it in tasks], "Parsing")
        pieces = fetched([workers.submit(lambda it: it[0], it) for it in tasks], workers)
        return self._source(self.files, pieces, list(chain(*abouts)), workers)

    def _source(
        self,
        files: list[CsvFile],
        pieces: list[Piece],
        abouts: list[dict[str, Any]],
        workers: "Workers | None",
    ) -> Source:
        rows = Counter[int]()
        for _, parts in pieces:
            for position, part in enumerate(parts):
                rows[index := int(part.name)] += part.rows
                parts[position] = replace(part, name=str(files[index].file), keys=files[index].keys)

        @cache
        def schema_of(names: tuple[str, ...], keys: tuple[tuple[str, pa.DataType], ...]) -> pa.Schema:
            return pa.schema(
                [*((it, pa.string()) for it in names), *(it for it in keys if it[0] not in names)]
            )

        schema = unify(
            (
                it.file,
                schema_of(tuple(about["names"]), tuple((name, key.type) for name, key in it.keys.items())),
                frozenset(),
            )
            for it, about in zip(files, abouts, strict=True)
        )
        return replace(
            source_of(self.name, pieces, workers, schema),
            files=[it.file.identity | {"rows": rows[index]} for index, it in enumerate(files)],
            delimiter=abouts[0]["delimiter"],
        )


def _stage(
    files: Sequence[tuple[int, CsvFile]], is_wanted: Callable[[str], bool], threads: int
) -> tuple[list[Piece], list[dict[str, Any]]]:
    """Parts are named by the number of their file."""
    abouts: list[dict[str, Any]] = [{} for _ in files]
    with _database(threads) as database:
        tables = (
            (str(index), table)
            for (index, it), about in zip(files, abouts, strict=True)
            for table in it.tables(database, is_wanted, about)
        )
        return list(in_pieces(tables)), abouts


def _database(threads: int) -> Any:
    import duckdb

    return duckdb.connect(config=_CONFIG | ({"threads": threads} if threads else {}))


def _without_empty_rows(table: pa.Table) -> pa.Table:
    if all(it.null_count for it in table.columns):
        return table.filter(reduce(pc.or_, (it.is_valid() for it in table.columns)))
    return table


def _trimmed(table: pa.Table) -> pa.Table:
    return pa.table([pc.utf8_ltrim(it, " ") for it in table.columns], table.column_names)


def _explained(message: str) -> str:
    """DuckDB's own advice names options that we do not have."""
    if re.search("unicode|utf-?8", message.partition("\n  file")[0], re.IGNORECASE):
        return "It is not UTF-8. Save it so, or set data.csv.encoding to 'latin-1' or 'utf-16'."
    line, counts = re.search(r"Line: (\d+)", message), re.search(r"Columns: (\d+) Found: (\d+)", message)
    if line and counts:
        more = "more" if int(counts[2]) > int(counts[1]) else counts[2]
        found = f"Line {int(line[1]):,} has {more} fields, and the header {counts[1]}."
        return f"{found} Mend it, or set data.csv.delimiter."
    if line and "unterminated quote" in message:
        return f"Line {int(line[1]):,} opens a quote that does not close at the end of a field."
    if "invalid state" in message or "sniffing" in message:
        return "Look for a quote that is never closed, or for mixed line endings."
    lines = re.split(r"\n+Possible ", message)[0].splitlines()
    return f"{lines[0].partition('Error: ')[2] or lines[0]}. {lines[-1][:200] * (len(lines) > 1)}".strip()


class _OneFile(AbstractFileSystem):
    """Shows DuckDB a remote file under a plain name, since it would take a `?` in a URL for a pattern."""

    protocol, cachable = "tallwide", False

    def __init__(self, file: File) -> None:
        super().__init__()
        self._file = file

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        return {"name": path, "size": self._file.size, "type": "file"}

    def modified(self, path: str) -> Any:
        import datetime

        return datetime.datetime.fromtimestamp(0, datetime.UTC)

    def _open(self, path: str, mode: str = "rb", **options: Any) -> Any:
        return self._file.filesystem.open(self._file.path, "rb")

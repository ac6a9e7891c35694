"""From a file's bytes to its cells, for each format. Nothing is interpreted here."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import islice, zip_longest
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from bayesstrata.core import limits
from bayesstrata.core.arrays import Array
from bayesstrata.core.errors import DataError, listed, option, unknown
from bayesstrata.files.layout import DELIMITERS, header_line
from bayesstrata.inputs.columns import as_frame

type Bytes = NDArray[np.uint8]

HEAD_ROWS = 200
"""The header is looked for among this many rows."""
START_BYTES = 1_000_000
"""The format and the encoding are judged by this many bytes."""

# Given every encoding there is, a detector takes one accent in a short file for Hebrew or Chinese.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_ENCODINGS += ["cp1250", "cp1251", "cp932", "cp949", "gb18030", "mac-roman"]
_TEXT = pa.large_string()
_HEAD_BYTES = 500_000  # the delimiter is judged by this many
_BLOCK_BYTES = 1 << 21  # Arrow parses this many at a time
_NOT_A_TABLE = "This is not a CSV, TSV, Excel, Parquet, Stata, SPSS or SAS file. Save it as one."
SMALLER = "Keep only the rows and columns that the analysis needs."
_SIGNATURES = {
    "Zip": rb"PK\x03\x04",
    "workbook": rb"\xd0\xcf\x11\xe0",
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh\d1AY&SY",
    "xz": rb"\xfd7zXZ",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "Parquet": rb"PAR1(?![ -~\t\r\n])",  # and not a column named PAR1
    "Stata": rb"<stata_dta>|[f-s][\x01\x02]\x01\x00",
    "SPSS": rb"\$FL[23]@",
    "SAS": rb"\x00{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
}
_UNPACKERS: dict[str, Any] = {
    "Zip": lambda file: _only_member(zipfile.ZipFile(file)),
    "gzip": gzip.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
    "Zstandard": lambda file: pa.CompressedInputStream(pa.BufferReader(file.read()), "zstd"),
}
_READSTAT = {"SPSS": "read_sav", "SAS": "read_sas7bdat", "SAS transport": "read_xport"}


@dataclass(frozen=True)
class Grid:
    """Cells as text, by column. Position i is the file's row i + 1; null is past a row's end."""

    columns: list[pa.ChunkedArray]
    delimiter: str = ""
    # A workbook knows which cells are numbers, whatever the decimal mark. NaN marks the rest.
    stored: list[Array] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def rows(self, start: int, stop: int) -> list[list[str]]:
        """Some rows, without stray spaces."""
        cells = (column[start:stop].to_pylist() for column in self.columns)
        return [[(cell or "").strip() for cell in row] for row in zip(*cells, strict=True)]


def unpacked(file: IO[bytes], may_be_packed: bool = True) -> tuple[IO[bytes], str]:
    """The file, decompressed, and its format by its signature, since names can lie."""
    start = file.read(64)
    kind = next((kind for kind, sign in _SIGNATURES.items() if re.match(sign, start)), "text")
    with _unless_damaged(kind):
        if kind == "Zip" and {"_rels/.rels", "mimetype"} & {*zipfile.ZipFile(file).namelist()}:
            kind = "workbook"
        file.seek(0)
        if kind not in _UNPACKERS:
            return file, kind
        if not may_be_packed:
            raise DataError("The file is compressed twice. Unpack it first.")
        # It is measured before it is kept, since a small file can expand a thousandfold.
        size, stream = 0, _UNPACKERS[kind](file)
        while block := stream.read(1 << 20):
            limits.check(size := size + len(block), limits.FILE_BYTES, "bytes, unpacked,", SMALLER)
        file.seek(0)
        return unpacked(io.BytesIO(_UNPACKERS[kind](file).read(size)), False)


def _only_member(archive: zipfile.ZipFile) -> IO[bytes]:
    names = [n for n in archive.namelist() if not re.search(r"/$|^__MACOSX/|\.DS_Store$", n)]
    if len(names) != 1:
        raise DataError(f"The archive holds {listed(names) or 'nothing'}. Unpack the one table.")
    return archive.open(names[0])


@contextmanager
def _unless_damaged(kind: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # each library has its own ways of failing on broken bytes
        problem = f"This {kind} file is damaged, locked or of another kind ({error})."
        raise DataError(f"{problem} Save it again, or as CSV.") from error


def text_grid(
    file: IO[bytes], wanted: Sequence[str], encoding: str, delimiter: str | None, header: int | None
) -> Grid:
    """The cells of a CSV or TSV file."""
    data = _as_utf8(file, encoding)
    head = data[:_HEAD_BYTES].tobytes().decode("utf-8-sig", "ignore")
    if not head.strip():
        return Grid([])
    if "\0" in head:
        line = head.count("\n", 0, head.index("\0")) + 1
        raise DataError(f"Line {line} holds a NUL character. {_NOT_A_TABLE}")
    lines = list(islice(io.StringIO(head, newline=None), HEAD_ROWS))
    if delimiter is None:
        position = header - 1 if header else header_line(lines, wanted)
        delimiter = _delimiter(lines[position:] or lines)
    elif delimiter in ("tab", r"\t"):
        delimiter = "\t"
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
        raise DataError(f"The delimiter must be one character, such as ';', not {delimiter!r}.")
    widths = Counter(len(_cells(line, delimiter)) for line in lines if line.strip())
    width = max(widths, key=lambda cells: cells * widths[cells], default=1)
    return Grid(_split(data, delimiter, width), delimiter)


def encoding_of(start: bytes) -> str:
    """The encoding of a text that starts with these bytes."""
    import chardet

    most = START_BYTES - 1  # a byte to spare tells chardet that a letter may be cut short
    found = chardet.detect(start, include_encodings=_ENCODINGS, max_bytes=most)["encoding"]
    if found is None:
        raise DataError(_NOT_A_TABLE)
    return found.replace("ascii", "utf-8")  # accents may come further on


def _as_utf8(file: Any, encoding: str) -> Bytes:
    """The text, ending in a line break."""
    # Arrow's pool of memory fills several times faster than the fresh pages of `read`.
    data = np.frombuffer(pa.allocate_buffer(file.seek(0, io.SEEK_END) + 1), np.uint8)
    file.seek(0)
    file.readinto(data[:-1])
    data[-1] = ord("\n")
    try:
        if encoding != "utf-8" or data.max() > 127:
            data = np.frombuffer(f"{str(data[:-1].data, encoding)}\n".encode(), np.uint8)
    except LookupError:
        raise unknown("encoding", encoding, _ENCODINGS) from None
    except UnicodeError as error:
        line = data.tobytes().count(b"\n", 0, getattr(error, "start", 0)) + 1
        remedy = f"Name the file's encoding, for example {option('encoding', 'cp1252')}."
        raise DataError(f"Line {line} is not valid {encoding} text. {remedy}") from None
    return data[:-1] if data[-2:-1].tobytes() in (b"\n", b"\r") else data


def _delimiter(lines: list[str]) -> str:
    """The first that splits the header, `lines[0]`, and does about as well as any on the rest."""
    widths = {mark: [len(_cells(line, mark)) for line in lines] for mark in DELIMITERS}
    scores = {mark: each.count(each[0]) - 1 for mark, each in widths.items() if each[0] > 1}
    good = [mark for mark, score in scores.items() if 2 * score > max(scores.values())]
    return [*good, *scores, ","][0]


def _split(data: Bytes, delimiter: str, width: int) -> list[pa.ChunkedArray]:
    """Arrow reads the rows of the usual width, and hands back the others, such as titles."""
    names, starts = [str(position) for position in range(width)], range(0, len(data), _HEAD_BYTES)
    has_quotes = any(b'"' in data[at : at + _HEAD_BYTES].tobytes() for at in starts)
    uneven: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        uneven[row.number - 1] = row.text
        return "skip"

    def parse(even: bool) -> list[pa.ChunkedArray]:
        # Threads are faster, but with them the rows handed back would have no numbers.
        threads = even and len(data) > _BLOCK_BYTES
        return pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=threads, block_size=_BLOCK_BYTES
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                quote_char='"' if has_quotes else False,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=None if even else set_aside,
            ),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, _TEXT)),
        ).columns

    try:
        columns = parse(even=True)
    except pa.ArrowInvalid:
        with _unless_damaged("text"):
            columns = parse(even=False)
    if uneven:
        rows = [_cells(line, delimiter) for line in uneven.values()]
        columns = _put_back(columns, list(uneven), rows)
    # A quote that is never closed swallows the rest of the file, final line break included.
    swallowed = any((column[-1].as_py() or "").endswith(("\n", "\r")) for column in columns)
    if swallowed and not data.tobytes().rstrip(b"\r\n \t" + delimiter.encode()).endswith(b'"'):
        raise DataError(f'Row {len(columns[0])} opens a quote (") that is never closed. Remove it.')
    return columns


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line + "\n"], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error as error:
        raise DataError(f"The row that starts {line[:40]!r} cannot be read: {error}.") from None


def _put_back(
    columns: list[pa.ChunkedArray], positions: list[int], rows: list[list[str]]
) -> list[pa.ChunkedArray]:
    even, width = len(columns[0]), max(len(columns), *map(len, rows))
    limits.check(width * (even + len(rows)), limits.CELLS, "cells", SMALLER)
    order = np.argsort(np.r_[np.delete(np.arange(even + len(rows)), positions), positions])
    columns = columns + [pa.chunked_array([pa.nulls(even, _TEXT)])] * (width - len(columns))
    rest = ([row[j] if j < len(row) else None for row in rows] for j in range(width))
    pairs = zip(columns, rest, strict=True)
    return [pa.chunked_array([*c.chunks, pa.array(cells, _TEXT)]).take(order) for c, cells in pairs]


def workbook_grids(file: IO[bytes], sheet: str | None) -> dict[str, Grid]:
    """The cells of the named sheet, or of every visible sheet."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with _unless_damaged("Excel"):
        if file.read(2) == b"PK":
            _check_sheets(zipfile.ZipFile(file))
        file.seek(0)
        book = CalamineWorkbook.from_filelike(file)
        sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        if sheet is None:
            names = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
        else:
            names = [s.name for s in sheets if s.name.strip().lower() == str(sheet).strip().lower()]
            if not names:
                raise unknown("sheet", sheet, [each.name for each in sheets])
        grids = {}
        for name in names:
            cells = book.get_sheet_by_name(name, load_merged_cells=False)
            last_row, last_column = cells.end or (0, 0)
            limits.check((last_row + 1) * (last_column + 1), limits.SHEET_CELLS, "cells", SMALLER)
            grids[name] = _sheet_grid(cells.to_python(skip_empty_area=False))
        return grids


def _check_sheets(archive: zipfile.ZipFile) -> None:
    """A sheet is read as a rectangle, so one stray cell far away makes a small file huge."""
    size = sum(member.file_size for member in archive.infolist())
    limits.check(size, limits.FILE_BYTES, "bytes, unpacked,", SMALLER)
    for name in (name for name in archive.namelist() if "worksheets/" in name):
        right, bottom, count = b"", 0, 0
        with archive.open(name) as xml:
            # The size that a sheet declares may be absent, or count cells that are only formatted.
            while block := xml.read(1 << 22):
                cells = re.findall(rb'c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)><(?!/)', block)
                right = max({right, *(cell[0] for cell in cells)}, key=lambda c: (len(c), c))
                bottom, count = int(cells[-1][1]) if cells else bottom, count + len(cells)
        width = sum((c - 64) * 26**i for i, c in enumerate(reversed(right)))
        most = min(limits.SHEET_CELLS, limits.EMPTY_CELLS + 10 * count)
        remedy = f"A sheet reaches to {right.decode()}{bottom}. Delete any stray cell. {SMALLER}"
        limits.check(width * bottom, most, "cells", remedy)


def _sheet_grid(rows: Sequence[Sequence[Any]]) -> Grid:
    columns, stored = [], []
    for cells in zip_longest(*rows, fillvalue=""):
        text = [repr(c).removesuffix(".0") if isinstance(c, float) else str(c) for c in cells]
        columns.append(pa.chunked_array([text], _TEXT))
        stored.append(np.array([c if type(c) in (float, int) else np.nan for c in cells], float))
    return Grid(columns, stored=stored)


def typed_frame(file: IO[bytes], kind: str) -> tuple[pd.DataFrame, dict[str, dict[Any, str]]]:
    """A file whose columns already have names and types, and any labels of their values."""
    if kind in _READSTAT and not find_spec("pyreadstat"):
        raise DataError(f"Reading {kind} files needs pyreadstat. Run: pip install pyreadstat")
    labels = {}
    with _unless_damaged(kind):
        if kind in _READSTAT:
            import pyreadstat

            frame, about = getattr(pyreadstat, _READSTAT[kind])(file)
            labels = about.variable_value_labels
        elif kind == "Stata":
            reader: Any = pd.read_stata(file, convert_categoricals=False, iterator=True)
            with reader:
                frame, sets = reader.read(), reader.value_labels()
            # pandas has no public way to tell which set of labels a column uses.
            labels = {n: sets[s] for n, s in zip(frame, reader._lbllist, strict=True) if s in sets}
        else:
            from pyarrow.parquet import ParquetFile

            table = ParquetFile(pa.BufferReader(file.read()))
            cells = table.metadata.num_rows * table.metadata.num_columns
            limits.check(cells, limits.CELLS, "cells", SMALLER)
            frame = as_frame(table.read(use_threads=False))
    unlabelled = frame.index.names == [None] and frame.index.dtype.kind == "i"
    return frame.reset_index(drop=unlabelled, allow_duplicates=True), labels

"""Tables about images, from text, JSON or records in memory, as columns of text."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from archloom.data.listing import class_name
from archloom.errors import ArchloomError
from archloom.inference.files import is_image_name
from archloom.tables import Row, as_utf8, column_name, parse_rows, under_header

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".json")
_COMMENT = r"^#+( [^,;\t\n]*)?$"  # a line with cells may be a header whose first name is #
_MISSING = frozenset(("nan", "NaN", "<NA>", "NaT", "#N/A"))  # as NumPy, pandas and spreadsheets write it
_FIRST_ROWS = 50


@dataclass(frozen=True)
class Table:
    name: Path | str
    columns: dict[str, list[str]]  # an empty cell is a missing value
    lines: Sequence[int]
    unit: str  # what a message calls a row: "line" or "row"
    headings: Mapping[str, str]  # each column's name as it was written

    def __len__(self) -> int:
        return len(self.lines)

    def row(self, at: int) -> Row:
        return Row(self.name, self.lines[at], [cells[at] for cells in self.columns.values()], unit=self.unit)


def from_columns(name: Path | str, columns: Mapping[Any, Iterable[Any]], lines: Sequence[int] | None = None) -> Table:
    texts = {column_name(str(key)): list(map(_as_text, values)) for key, values in columns.items()}
    if len(texts) < len(columns):
        raise ArchloomError(f"{name} has two columns of the same name. Remove or rename one.")
    rows, headings = range(len(next(iter(texts.values()), ()))), dict(zip(texts, map(str, columns), strict=True))
    filled = {column: cells for column, cells in texts.items() if any(cells)}
    return Table(name, filled, lines or rows, "line" if lines else "row", headings)


def from_records(name: Path | str, records: Sequence[Mapping[Any, Any]], lines: Sequence[int] | None = None) -> Table:
    keys = dict.fromkeys(key for record in records for key in record)
    return from_columns(name, {key: [record.get(key) for record in records] for key in keys}, lines)


def read_table(path: Path, content: bytes, is_image: Callable[[str], object]) -> Table:
    """The table in a text or JSON file. `is_image` tells whether a cell without a suffix stands for an image."""
    text = as_utf8(path, content)
    if path.suffix.lower() in (".json", ".jsonl"):
        return _from_json(path, text)
    rows = _as_list(path, text) or parse_rows(path, text, _COMMENT)
    if (header_at := _header(rows[:_FIRST_ROWS], is_image)) is None:
        headings = [str(at + 1) for at in range(max((len(row.cells) for row in rows), default=0))]
    else:
        headings = [cell or f"unnamed_{at + 1}" for at, cell in enumerate(rows[header_at].cells)]
        rows = under_header(rows[header_at:], ()) or []
    columns = {name: [row.text(at) for row in rows] for at, name in enumerate(headings)}
    return from_columns(path, columns, [row.line for row in rows])


def _header(rows: Sequence[Row], is_image: Callable[[str], object]) -> int | None:
    """The header's position, if any: the row with most words above the first that names an image."""
    for names_an_image in (is_image_name, is_image):
        first = next((at for at, row in enumerate(rows) if any(map(names_an_image, row.cells))), None)
        if first is not None:
            break
    words = [sum(bool(re.search(r"[^\W\d]", cell)) for cell in row.cells) for row in rows[:first]]
    if not words or first is None:
        return 0 if words else None
    best = max(range(first), key=lambda at: (words[at], not any(map(str.isdigit, "".join(rows[at].cells))), at))
    is_title = sum(map(bool, rows[best].cells)) == 1 < sum(map(bool, rows[first].cells))
    return None if is_title else best


def _as_list(path: Path, text: str) -> list[Row]:
    """The rows of a list with a path, a space and a label on each line; both may hold spaces. Empty for other text."""
    rows = []
    for number, line in enumerate(unicodedata.normalize("NFC", text).split("\n"), 1):
        if not line.strip() or re.match(_COMMENT, line):
            continue
        ends = (each.end() for each in re.finditer(r"\.\w+(?= |$)", line) if is_image_name(each[0]))
        if (end := next(ends, None)) is None or re.search(r'["\t]', line):
            return []
        file, rest = line[:end].strip(), line[end:].strip()
        rows.append(Row(path, number, [file, *(rest.split() if re.fullmatch(r"[-\d. ]*", rest) else [rest])]))
    # With nothing after the suffix, what stands before the path may be the label.
    has_more = 2 * sum(len(row.cells) > 1 for row in rows) > len(rows)
    marks = "[,;]" if has_more else r"[,;]|^\d+ |^[^/\\]+ \S+[/\\]\S+$"
    return [] if 2 * sum(bool(re.search(marks, row.cells[0])) for row in rows) > len(rows) else rows


def _from_json(path: Path, text: str) -> Table:
    """The table in JSON: a record on each line, a list of records, or one object from file to label."""
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    pieces, records = lines if path.suffix.lower() == ".jsonl" else {1: text}, []
    for number, piece in pieces.items():
        try:
            records.append(json.loads(piece))
        except json.JSONDecodeError as error:
            raise ArchloomError(f"Cannot read {path}, line {number + error.lineno - 1}: {error.msg}.") from None
    if pieces is not lines and isinstance(records := records[0], dict):
        records = [
            {"path": key, **(value if isinstance(value, dict) else {"label": value})} for key, value in records.items()
        ]
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise ArchloomError(f"{path} needs a record for each image, with its path and its label.")
    return from_records(path, records, list(lines) if pieces is lines else None)


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        text = value.strip() if value.isascii() else class_name(value.strip().encode(errors="replace"))
        return "" if text in _MISSING else text
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        is_one_hot = len(value) > 1 and all(each in (0, 1) for each in value) and sum(value) == 1
        return str(value.index(1)) if is_one_hot else "|".join(map(_as_text, value))
    return "" if value is None else _as_text(class_name(value))

"""Tables of text, as spreadsheets and people save them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from archloom.errors import ArchloomError

COMMENT = r"^ *#+( .*)?$"  # with the space, so that #1 can be a name


@dataclass(frozen=True)
class Row:
    path: Path | str
    line: int
    cells: list[str]
    columns: Mapping[str, int] | None = None
    unit: str = "line"

    def text(self, column: str | int) -> str:
        """The cell in a column, or an empty text if the table has no such column."""
        position = column if isinstance(column, int) else (self.columns or {}).get(column, len(self.cells))
        return self.cells[position] if position < len(self.cells) else ""

    def refusal(self, problem: str) -> ArchloomError:
        return ArchloomError(f"{self.path}, {self.unit} {self.line}: {problem}.")

    def number(self, column: str | int) -> float:
        value = as_number(self.text(column))
        if value is None:
            name = f"column {column + 1}" if isinstance(column, int) else column
            raise self.refusal(f"{name} is {self.text(column)!r}, not a number")
        return value


def as_number(text: str) -> float | None:
    """The finite number in the text, or None. A comma is a decimal mark, as no number here runs to thousands."""
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def as_utf8(path: Path, content: bytes) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise ArchloomError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None


def read_rows(path: Path, ignoring: str = COMMENT) -> list[Row]:
    return parse_rows(path, as_utf8(path, path.read_bytes()), ignoring)


def parse_rows(path: Path, text: str, ignoring: str) -> list[Row]:
    """The rows that are not empty. Cells are separated by tabs, semicolons, commas or else spaces.

    `ignoring` is a pattern for text to leave out.
    """
    text = re.sub(ignoring, "", unicodedata.normalize("NFC", text), flags=re.MULTILINE)
    lines = [line for line in text.split("\n") if line.strip()]
    # A mark that only some lines have, such as the rows and not the header, is text within a cell.
    usage = {each: sum(each in line for line in lines) for each in "\t;,"}
    usual = [each for each, used in usage.items() if 2 * used > len(lines)]
    delimiter = max(usual, key=usage.__getitem__, default=" ")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [Row(path, reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise ArchloomError(f"Cannot read {path}, line {reader.line_num}: {error}.") from None
    for row in rows:
        swallowed = [line for cell in row.cells for line in cell.split("\n")[1:]]
        if any(line.count(delimiter) >= max(1, len(row.cells) - 1) for line in swallowed):  # as many as a row has
            opened = row.line - sum(cell.count("\n") for cell in row.cells)
            raise ArchloomError(f"{path}, near line {opened}: a quotation mark is not closed.")
    return [row for row in rows if any(row.cells)]


def column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.lower())


def under_header(rows: Sequence[Row], required: Collection[str]) -> list[Row] | None:
    """The rows below the first that names the required columns, if there is one."""
    for position, header in enumerate(rows):
        names = [column_name(cell) for cell in header.cells]
        if not set(required) <= set(names):
            continue
        if repeated := [name for name in names if name and names.count(name) > 1]:
            raise ArchloomError(f"{header.path} has two columns named {repeated[0]}. Remove or rename one.")
        body = [row for row in rows[position + 1 :] if row.cells != header.cells]
        for row in body:
            if any(row.cells[len(names) :]):
                raise row.refusal("this row has more cells than the header has names")
        columns = {name: at for at, name in enumerate(names) if name}
        return [Row(row.path, row.line, row.cells, columns) for row in body]
    return None


def plain_spelling(name: str) -> str:
    return re.sub(r"\.0*$", "", unicodedata.normalize("NFKC", name).casefold())


def refuse_respellings(names: Mapping[str, Row]) -> None:
    """Refuses names that differ only in case, letter width, a full stop or .0, which is most likely a slip."""
    spellings: dict[str, str] = {}
    for name, row in names.items():
        first = spellings.setdefault(plain_spelling(name), name)
        if first != name:
            raise row.refusal(f"{name!r} is also spelled {first!r}")


def as_text(cell: str) -> str:
    """The cell, behind an apostrophe if a spreadsheet would run it as a formula. Signs and numbers are harmless."""
    is_formula = cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not re.fullmatch(r"[-+]+|[-+]\d+(\.\d+)?", cell)
    return f"'{cell}" if is_formula else cell


def to_csv(records: Iterable[Mapping[str, object]]) -> str:
    rows = [{key: as_text(cell) if isinstance(cell, str) else cell for key, cell in each.items()} for each in records]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()

"""Telling a matrix from a list of edges in a table of text, and reading either. What is in doubt is refused."""

import re
from collections.abc import Sequence

import numpy as np

from archloom.errors import ArchloomError
from archloom.tables import Row, as_number, refuse_respellings, under_header

_EDGE_HEADERS = (("source", "target"), ("from", "to"), ("src", "dst"), ("pre", "post"), ("node1", "node2"), ("u", "v"))
_WIDEST_LIST = 3  # two nodes and a weight
_MOST_TITLES = 5
_AS_A_FLOAT = re.compile(r"\d+([.,]\d+(e[-+]?\d+)?|e[-+]\d+)", re.IGNORECASE)  # but 1E3 may be a name
_NAN = ("nan", "NaN")
_NO_VALUE = re.compile(r"[-+]?(nan|inf(inity)?)|#?n/?a|<na>|null|none|[-?.]", re.IGNORECASE)


def _filled(row: Row) -> list[str]:
    return [cell for cell in row.cells if cell]


def _is_text(cells: Sequence[str]) -> bool:
    return all(as_number(cell) is None for cell in cells)


def without_numbered_header(rows: Sequence[Row], is_spaced: bool) -> list[Row]:
    """The rows without the 0,1,… that pandas writes above unnamed columns. Refuses where that may be an edge.

    `is_spaced` says that spaces part the cells, as in networkx's lists, which have no header and often start with 0 1.
    """
    numbers = _filled(rows[0]) if rows[1:] else []
    if len(numbers) < 2 or numbers != [str(number) for number in range(len(numbers))]:
        return list(rows)
    header, *body = rows
    is_square, is_narrow = len(body) == len(numbers), len(numbers) <= _WIDEST_LIST
    if not header.cells[0]:
        if not all(row.cells[0] for row in body) or not is_narrow or is_square:
            return list(rows) if body[0].cells[0] else without_numbered_header(_body(rows), is_spaced)
        return [Row(row.path, row.line, row.cells[1:]) for row in body]  # the first column is pandas' index
    if not is_narrow:
        return body if is_square else list(rows)
    ends = [row.cells[:2] for row in body]
    if all(map(_is_text, ends)):
        return body
    is_repeated = not is_square and any(row.cells[:2] == ["0", "1"] and "0" not in row.cells[2:] for row in body)
    if is_repeated or (is_spaced and not (is_square and len(numbers) == _WIDEST_LIST)) or len(rows) == len(numbers):
        return list(rows)  # both readings agree, or it may be a matrix, which `read_matrix` settles
    raise header.refusal(
        f"{','.join(numbers)} may be pandas' header, or an edge from 0 to 1. Put the header source,target in its place "
        "or above it; for a matrix, remove it"
    )


def _refuse_gaps(body: Sequence[Row]) -> None:
    """Refuses a gap among numbers, which would make a small matrix pass for a list of edges or a row for a header."""
    texts = [cell for row in body for cell in _filled(row) if _is_text([cell])]
    if not all(map(_NO_VALUE.fullmatch, texts)):
        return
    width = max((len(_filled(row)) for row in body), default=0)
    for row in body:
        if gap := next(filter(_NO_VALUE.fullmatch, row.cells), None):
            raise row.refusal(f"{gap!r} is not a number. Write 0 where there is no edge")
        if len(_filled(row)) < width <= _WIDEST_LIST:
            raise row.refusal(
                f"this row has {len(_filled(row))} numbers, and others {width}. Fill every cell of a matrix, "
                "or give a list of edges the header source,target,weight"
            )


def _body(rows: Sequence[Row]) -> list[Row]:
    """The rows without empty columns at either side, and without the single cells of titles and notes."""
    full = [at for at, row in enumerate(rows) if len(_filled(row)) > 1]
    known = {cell for at in full for cell in _filled(rows[at])}
    for at, row in enumerate(rows):
        looks_like_data = re.split(r"[\s,;]+", _filled(row)[0])[0] in known
        if len(_filled(row)) == 1 and full and (full[0] < at < full[-1] or looks_like_data):
            raise row.refusal("this row has one cell. An edge needs two nodes, and a matrix a number in every cell")
    used = [at for index in full for at, cell in enumerate(rows[index].cells) if cell]
    first, last = min(used, default=0), max(used, default=0)
    return [Row(rows[at].path, rows[at].line, rows[at].cells[first : last + 1]) for at in full]


def read_matrix(rows: Sequence[Row]) -> np.ndarray | None:
    """Which cells are not zero; None if the table lists edges."""
    if (named := _matrix_with_both_names(rows)) is not None or _edges_under_header(rows):
        return named
    body = _body(rows)
    _refuse_gaps(body)
    width = max((len(row.cells) for row in body), default=0)
    if width <= _WIDEST_LIST:
        values = [[as_number(row.text(at)) for at in range(width)] for row in body]
        if body[1:] and len(body) != width and {value for each in values for value in each} <= {0, 1}:
            raise _not_square(rows)
        if not body or len(body) != width or any(None in each for each in values):
            return None
        if not set(np.array(values).flat) <= {0, 1} or np.trace(np.array(values)):
            raise body[0].refusal("this could be a matrix or a list of edges. Give a list the header source,target")
    body = body[1:] if _is_text(body[0].cells) else body
    side = int(_is_text([row.cells[0] for row in body]))
    if width - side != len(body):
        raise _not_square(rows)
    return np.array([[row.number(at) for at in range(side, width)] for row in body]) != 0


def _not_square(rows: Sequence[Row]) -> ArchloomError:
    return ArchloomError(f"{rows[0].path} is not a square matrix. A list of edges needs the header source,target.")


def _matrix_with_both_names(rows: Sequence[Row]) -> np.ndarray | None:
    """A matrix with names along the top and down the side, or None. They fix its shape, so blanks can mean zero."""
    for position, header in enumerate(rows[:_MOST_TITLES]):
        for corner in (0, 1):
            names = _filled(header)[corner:]
            body = rows[position + 1 : position + 1 + len(names)]
            down = [_filled(row)[0] for row in body]
            if len(set(names)) != len(names) or len(names) < _WIDEST_LIST or set(names) != set(down):
                continue
            if corner and not _is_text(_filled(header)[:1]):
                if names == [str(number) for number in range(int(as_number(names[0]) or 0), 1000)][: len(names)]:
                    raise header.refusal("these could be names or weights. Leave the cell before names empty")
                continue
            if names != down:
                raise header.refusal("the rows and columns are in different orders. Sort both alike")
            if extra := [row for row in rows[position + 1 + len(names) :] if len(_filled(row)) > 1]:
                raise extra[0].refusal("this row has no column of its own")
            return _with_blanks_as_zeros(body, np.array([_after_name(row, len(names)) for row in body]))
    return None


def _with_blanks_as_zeros(body: Sequence[Row], values: np.ndarray) -> np.ndarray:
    """Which cells are neither zero nor blank. Refuses a mix of both, as pandas writes a missing value as a blank."""
    links = np.where(np.eye(len(values), dtype=bool), 1, values)
    if (links == 0).any() and np.isnan(links).any():
        row = body[int(np.isnan(links).any(1).argmax())]
        raise row.refusal("a cell is empty, as for NaN, where others hold 0. Write 0 where there is no edge")
    return np.nan_to_num(values) != 0


def _after_name(row: Row, count: int) -> list[float]:
    first = row.cells.index(_filled(row)[0]) + 1
    if len(row.cells) < first + count or any(row.cells[first + count :]):
        raise row.refusal(f"this row needs {count} cells after its name")
    return [row.number(at) if row.text(at) else np.nan for at in range(first, first + count)]


def _edges_under_header(rows: Sequence[Row]) -> tuple[list[Row], list[int]] | None:
    """The rows, and the columns of the two ends and of any weight."""
    for ends in _EDGE_HEADERS:
        if (body := under_header(rows, ends)) and (columns := body[0].columns):
            others = [at for name, at in columns.items() if name not in ends]
            is_weight = len(others) == 1 and not any(_is_text([row.text(others[0])]) for row in body)
            weight = [columns["weight"]] if "weight" in columns else others * is_weight
            return body, [columns[ends[0]], columns[ends[1]], *weight]
    return None


def read_edges(rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    """The nodes in order, and the pairs whose weight, if they have one, is not zero."""
    headed = _edges_under_header(rows)
    body, (source, target, *weight) = headed or (_body(rows), [0, 1, 2])
    pairs = [[_node(row, column) for column in (source, target)] for row in body]
    first_seen = {name: row for row, pair in reversed(list(zip(body, pairs, strict=True))) for name in pair}
    texts = [name for name in first_seen if _is_text([name])]
    if not headed and pairs[1:] and _is_text(pairs[0]) and not set(pairs[0]) & {n for pair in pairs[1:] for n in pair}:
        raise body[0].refusal("this may be a header. Start with the header source,target")
    if len(texts) == 1 and len(first_seen) > 2:
        raise first_seen[texts[0]].refusal(f"{texts[0]!r} stands among numbered nodes. Remove the row, or number it")
    refuse_respellings(first_seen)
    present = [all(not row.text(column) or row.number(column) for column in weight) for row in body]
    names = sorted(first_seen, key=lambda name: (as_number(name) or 0, name))
    return names, [pair for pair, is_present in zip(pairs, present, strict=True) if is_present]


def _node(row: Row, column: int) -> str:
    if not row.text(column):
        raise row.refusal("an edge needs two nodes")
    if row.text(column) in _NAN:
        raise row.refusal("an edge needs two nodes, and one is NaN. Remove the row")
    number = as_number(row.text(column)) if _AS_A_FLOAT.fullmatch(row.text(column)) else None
    return str(int(number)) if number is not None and number.is_integer() else row.text(column)

"""Telling a matrix from a list of edges in a table of text, and reading either. What is in doubt is refused."""

import re
from collections.abc import Sequence

import numpy as np

from archloom.errors import ArchloomError
from archloom.tables import Row, as_number, refuse_respellings, under_header

_EDGE_HEADERS = (("source", "target"), ("from", "to"), ("src", "dst"), ("pre", "post"), ("node1", "node2"), ("u", "v"))
_WIDEST_LIST = 3  # two nodes and a weight
_MOST_TITLES = 5


def _filled(row: Row) -> list[str]:
    return [cell for cell in row.cells if cell]


def _is_text(cells: Sequence[str]) -> bool:
    return all(as_number(cell) is None for cell in cells)


def _body(rows: Sequence[Row]) -> list[Row]:
    """Without empty columns at either side, and without titles above and notes below, which have a single cell."""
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
    width = max((len(row.cells) for row in body), default=0)
    if width <= _WIDEST_LIST:
        values = [[as_number(row.text(at)) for at in range(width)] for row in body]
        if not body or len(body) != width or any(None in each for each in values):
            return None
        if not set(np.array(values).flat) <= {0, 1} or np.trace(np.array(values)):
            raise body[0].refusal("this could be a matrix or a list of edges. Give a list the header source,target")
    body = body[1:] if _is_text(body[0].cells) else body
    side = int(_is_text([row.cells[0] for row in body]))
    if width - side != len(body):
        raise ArchloomError(f"{rows[0].path} is not a square matrix. A list of edges needs the header source,target.")
    return np.array([[row.number(at) for at in range(side, width)] for row in body]) != 0


def _matrix_with_both_names(rows: Sequence[Row]) -> np.ndarray | None:
    """Names along the top and down the side fix its shape, so empty cells can stand for zeros."""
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
            return np.array([_after_name(row, len(names)) for row in body]) != 0
    return None


def _after_name(row: Row, count: int) -> list[float]:
    first = row.cells.index(_filled(row)[0]) + 1
    if len(row.cells) < first + count or any(row.cells[first + count :]):
        raise row.refusal(f"this row needs {count} cells after its name")
    return [row.number(at) if row.text(at) else 0 for at in range(first, first + count)]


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
    if len(texts) == 1 and len(first_seen) > _WIDEST_LIST:
        raise first_seen[texts[0]].refusal(f"{texts[0]!r} stands among numbered nodes. Remove the row, or number it")
    refuse_respellings(first_seen)
    present = [all(not row.text(column) or row.number(column) for column in weight) for row in body]
    names = sorted(first_seen, key=lambda name: (as_number(name) or 0, name))
    return names, [pair for pair, is_present in zip(pairs, present, strict=True) if is_present]


def _node(row: Row, column: int) -> str:
    if not row.text(column):
        raise row.refusal("an edge needs two nodes")
    return re.sub(r"^(\d+)[.,]0+$", r"\1", row.text(column))

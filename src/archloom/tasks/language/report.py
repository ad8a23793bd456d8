"""report.html for a run on text."""

from pathlib import Path

from archloom.networks.cells.graph import Edge
from archloom.records.folder import RunFolder
from archloom.reports import outcome, searches
from archloom.reports.diagrams import cells
from archloom.reports.page import write_page
from archloom.tasks.language.naming import LSTM, parse_cell
from archloom.tasks.language.result import TextResult


def write_report(result: TextResult, folder: RunFolder) -> Path:
    cell = result.architecture["cell"]
    nodes = () if cell == LSTM else tuple((Edge(*node),) for node in parse_cell(cell))
    return write_page(
        "text.html",
        folder,
        result=result,
        diagram=cells({"": nodes}, inputs=1) if nodes else None,
        curves=outcome.learning_curves(result.training),
        figures=list(searches.gdas(result.search)) if result.search else [],
    )

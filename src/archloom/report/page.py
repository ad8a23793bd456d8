"""report.html: one file that opens offline."""

from pathlib import Path

import jinja2

from archloom.progress import count
from archloom.runs.result import Result
from archloom.storage import write_bytes


def write_report(result: Result, path: Path) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("archloom.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["count"] = lambda number: "–" if number is None else count(number)
    templates.filters["percent"] = lambda share: "–" if share is None else f"{share:.1%}"
    templates.filters["ms"] = lambda ms: "–" if ms is None else f"{ms:.3g} ms"
    write_bytes(path, templates.get_template("page.html").render(result=result, figures=_figures(result)).encode())


def _figures(result: Result) -> list[tuple[str, str]]:
    if result.method not in ("gdas", "mixpath", "relational"):
        return []  # without the wait for matplotlib
    from archloom.report.searches import VIEWS

    return list(VIEWS[result.method](result.search))

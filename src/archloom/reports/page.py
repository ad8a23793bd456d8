"""report.html: one file that opens offline."""

import shlex
from pathlib import Path

import jinja2

from archloom.inference import headline
from archloom.networks.families import as_architecture
from archloom.progress import count
from archloom.records.folder import RunFolder
from archloom.records.result import Mistakes, Result
from archloom.reports import outcome
from archloom.reports.diagrams import diagram
from archloom.reports.searches import VIEWS
from archloom.storage import write_bytes

_MOST_SKIPPED = 200


def write_report(result: Result, folder: RunFolder) -> Path:
    pictures = Mistakes.read(folder.mistakes) if folder.mistakes.exists() else Mistakes(most_confident=[])
    records = {result.method: result.search, **result.other_searches}
    return write_page(
        "images.html",
        folder,
        result=result,
        headline=headline,
        most_skipped=_MOST_SKIPPED,
        diagram=diagram(as_architecture(result.architecture)),
        tradeoffs=outcome.tradeoffs(result),
        curves=outcome.learning_curves(result.training, result.candidates, result.winner),
        confusion=result.test and outcome.confusion(result.test),
        mistakes=pictures.most_confident,
        near_copies=pictures.near_copies,
        searches={method: list(VIEWS[method](record)) for method, record in records.items() if method in VIEWS},
    )


def write_page(template: str, folder: RunFolder, **values: object) -> Path:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("archloom.reports", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["count"] = lambda number: "–" if number is None else count(number)
    templates.filters["percent"] = headline.percent
    templates.filters["span"] = headline.span
    templates.filters["ms"] = lambda ms: "–" if ms is None else f"{ms:.3g} ms"
    templates.filters["seconds"] = lambda seconds: "–" if seconds is None else f"{seconds:,.0f} s"
    name = folder.path.resolve().name
    page = templates.get_template(template).render(run_in_shell=shlex.quote(name), run_in_python=repr(name), **values)
    write_bytes(folder.report, page.encode(errors="backslashreplace"))
    return folder.report

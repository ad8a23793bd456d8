"""The commands and their options."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from archloom import api
from archloom.cli import graphs, options, output
from archloom.cli.options import option
from archloom.errors import ArchloomError
from archloom.interrupts import stopping_on_sigterm
from archloom.progress import is_silent, say
from archloom.targets.budget import Budget

app = typer.Typer(
    help="Labelled images and a budget in; the most accurate network that fits out, trained and exported.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(graphs.app, name="graphs")


@app.command()
def search(
    data: options.Data,
    out: options.Out,
    time: options.Time = None,
    latency: options.Latency = None,
    params: options.Params = None,
    macs: options.Macs = None,
    method: options.MethodName = None,
    space: options.Space = None,
    size: options.Size = None,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
    device: options.Device = None,
    ray: options.Ray = None,
    from_: Annotated[Path | None, typer.Option("--from", metavar="RUN", help="Reuse that run's supernet.")] = None,
    search_only: Annotated[bool, typer.Option("--search-only", help="Stop at the first choice, untrained.")] = False,
    labels: options.Labels = None,
    group: options.Group = None,
    split: options.Split = None,
    ignore: options.Ignore = None,
    config: options.Config = None,
) -> None:
    """Find, train and export the best network that fits."""
    _print_result(api.search(**_for_api(**locals())), out)


@app.command()
def check(
    data: options.Data,
    time: options.Time = None,
    latency: options.Latency = None,
    params: options.Params = None,
    macs: options.Macs = None,
    method: options.MethodName = None,
    space: options.Space = None,
    size: options.Size = None,
    labels: options.Labels = None,
    group: options.Group = None,
    split: options.Split = None,
    ignore: options.Ignore = None,
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Show what is read and what the budget allows."""
    found = api.check(**_for_api(**locals()))
    _print(found, output.print_text_check if _is_text(found) else output.print_check, as_json)


@app.command()
def train(
    architecture: options.Arch,
    data: options.Data,
    out: options.Out,
    time: options.Time = None,
    latency: options.Latency = None,
    params: options.Params = None,
    macs: options.Macs = None,
    size: options.Size = None,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
    device: options.Device = None,
    from_: Annotated[Path | None, typer.Option("--from", metavar="RUN", help="Start from that run's weights.")] = None,
    labels: options.Labels = None,
    group: options.Group = None,
    split: options.Split = None,
    ignore: options.Ignore = None,
    config: options.Config = None,
) -> None:
    """Train and export one given network."""
    _print_result(api.train(**_for_api(**locals())), out)


@app.command()
def predict(
    model: options.ModelPath, paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Images or folders.")]
) -> None:
    """Classify images; prints path,label,confidence."""
    if not output.print_predictions(api.load(model).predict_each(paths)):
        raise typer.Exit(2)


@app.command()
def evaluate(
    model: options.ModelPath,
    data: options.Data,
    labels: options.Labels = None,
    group: options.Group = None,
    split: options.Split = None,
    ignore: options.Ignore = None,
    as_json: options.AsJson = False,
) -> None:
    """Measure accuracy on labelled images, or perplexity on text."""
    found = api.evaluate(model, data, labels=labels, group=group, split=split, ignore=ignore)
    _print(found, output.print_text_evaluation if _is_text(found) else output.print_evaluation, as_json)


@app.command()
def export(
    run: options.Run,
    format: Annotated[str, option("onnx|pt2", "ONNX (default), or a torch.export program.")] = "onnx",
    int8: Annotated[bool, typer.Option("--int8", help="Quantise, and measure whether that pays.")] = False,
    candidate: Annotated[int | None, option("ID", "A finalist other than the winner.")] = None,
    out: Annotated[Path | None, option("FILE", "Where to write; by default into the run.")] = None,
    data: Annotated[Path | None, option("DATA", "For --int8, if the run's images have moved.")] = None,
) -> None:
    """Write a run's model in another form."""
    output.print_export(api.export(run, format=format, int8=int8, candidate=candidate, out=out, data=data))


@app.command()
def measure(model: options.ModelPath, as_json: options.AsJson = False) -> None:
    """Time a model on this machine."""
    _print(api.measure(model), output.print_timing, as_json)


@app.command()
def report(run: options.Run) -> None:
    """Draw a run's report.html again."""
    print(api.report(run))


@app.command()
def demo(
    out: options.Out = Path("demo-run"), time: Annotated[str | None, option("2m", "The whole wall clock.")] = None
) -> None:
    """Run a two-minute search on handwritten digits."""
    _print_result(api.demo(out, Budget(time=time)), out)


def _for_api(time: Any, latency: Any, params: Any, macs: Any, as_json: bool = False, **rest: Any) -> dict[str, Any]:
    """A command's options as arguments of its function in `api`, which takes the four limits as one budget.

    A flag that was not given is left out, so that the settings file may still give it.
    """
    given = {name: value for name, value in rest.items() if value is not False}
    return {**given, "budget": Budget(latency=latency, params=params, macs=macs, time=time)}


def _is_text(found: object) -> bool:
    return getattr(found, "subject", None) == "text"


def _print(found: Any, in_words: Callable[[Any], None], as_json: bool) -> None:
    if as_json:
        print(found.model_dump_json())
    else:
        in_words(found)


def _print_result(result: Any, out: Path) -> None:
    if not is_silent():  # torchrun's other ranks print nothing
        (output.print_text_result if _is_text(result) else output.print_result)(result, out)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with stopping_on_sigterm():  # a container's first process would otherwise ignore it
            app()
    except ArchloomError as error:
        say(f"archloom: {error}")
        sys.exit(2)
    except ModuleNotFoundError as error:  # after the small install for a device
        say(f"archloom: This needs {error.name}, which is not installed. Install archloom with its dependencies.")
        sys.exit(2)
    except OSError as error:
        say(f"archloom: {error.strerror or error}" + (f": {os.fsdecode(error.filename)}" if error.filename else ""))
        sys.exit(2)

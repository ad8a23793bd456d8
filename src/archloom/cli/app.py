"""The commands and their options."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

from archloom import api
from archloom.cli import graphs, output, text_output
from archloom.cli.options import (
    Arch,
    AsJson,
    Config,
    Data,
    Device,
    Epochs,
    Group,
    Ignore,
    Labels,
    Latency,
    Macs,
    MethodName,
    ModelPath,
    Out,
    Params,
    Ray,
    Run,
    Seed,
    Size,
    Space,
    Split,
    Time,
    option,
)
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
    data: Data,
    out: Out,
    time: Time = None,
    latency: Latency = None,
    params: Params = None,
    macs: Macs = None,
    method: MethodName = None,
    space: Space = None,
    size: Size = None,
    epochs: Epochs = None,
    seed: Seed = None,
    device: Device = None,
    ray: Ray = None,
    from_: Annotated[Path | None, typer.Option("--from", metavar="RUN", help="Reuse that run's supernet.")] = None,
    search_only: Annotated[bool, typer.Option("--search-only", help="Stop at the first choice, untrained.")] = False,
    labels: Labels = None,
    group: Group = None,
    split: Split = None,
    ignore: Ignore = None,
    config: Config = None,
) -> None:
    """Find, train and export the best network that fits."""
    budget = Budget(latency=latency, params=params, macs=macs, time=time)
    result = api.search(
        data,
        out=out,
        budget=budget,
        method=method,
        space=space,
        size=size,
        epochs=epochs,
        seed=seed,
        device=device,
        ray=ray,
        from_=from_,
        search_only=search_only or None,
        labels=labels,
        group=group,
        split=split,
        ignore=ignore or None,
        config=config,
    )
    _print_result(result, out)


@app.command()
def check(
    data: Data,
    time: Time = None,
    latency: Latency = None,
    params: Params = None,
    macs: Macs = None,
    method: MethodName = None,
    space: Space = None,
    size: Size = None,
    labels: Labels = None,
    group: Group = None,
    split: Split = None,
    ignore: Ignore = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Show what is read and what the budget allows."""
    budget = Budget(latency=latency, params=params, macs=macs, time=time)
    found = api.check(
        data,
        budget=budget,
        method=method,
        space=space,
        size=size,
        labels=labels,
        group=group,
        split=split,
        ignore=ignore or None,
        config=config,
    )
    _print(found, _output_for(found).print_check, as_json)


@app.command()
def train(
    architecture: Arch,
    data: Data,
    out: Out,
    time: Time = None,
    latency: Latency = None,
    params: Params = None,
    macs: Macs = None,
    size: Size = None,
    epochs: Epochs = None,
    seed: Seed = None,
    device: Device = None,
    from_: Annotated[Path | None, typer.Option("--from", metavar="RUN", help="Start from that run's weights.")] = None,
    labels: Labels = None,
    group: Group = None,
    split: Split = None,
    ignore: Ignore = None,
    config: Config = None,
) -> None:
    """Train and export one given network."""
    budget = Budget(latency=latency, params=params, macs=macs, time=time)
    result = api.train(
        architecture,
        data,
        out=out,
        budget=budget,
        size=size,
        epochs=epochs,
        seed=seed,
        device=device,
        from_=from_,
        labels=labels,
        group=group,
        split=split,
        ignore=ignore or None,
        config=config,
    )
    _print_result(result, out)


@app.command()
def predict(
    model: ModelPath, paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Images or folders.")]
) -> None:
    """Classify images; prints path,label,confidence."""
    if not output.print_predictions(api.load(model).predict_each(paths)):
        raise typer.Exit(2)


@app.command()
def evaluate(
    model: ModelPath,
    data: Data,
    labels: Labels = None,
    group: Group = None,
    split: Split = None,
    ignore: Ignore = None,
    as_json: AsJson = False,
) -> None:
    """Measure accuracy on labelled images, or perplexity on text."""
    found = api.evaluate(model, data, labels=labels, group=group, split=split, ignore=ignore or None)
    _print(found, _output_for(found).print_evaluation, as_json)


@app.command()
def export(
    run: Run,
    format: Annotated[str, option("onnx|pt2", "ONNX (default), or a torch.export program.")] = "onnx",
    int8: Annotated[bool, typer.Option("--int8", help="Quantise, and measure whether that pays.")] = False,
    candidate: Annotated[int | None, option("ID", "A finalist other than the winner.")] = None,
    out: Annotated[Path | None, option("FILE", "Where to write; by default into the run.")] = None,
    data: Annotated[Path | None, option("DATA", "For --int8, if the run's images have moved.")] = None,
) -> None:
    """Write a run's model in another form."""
    output.print_export(api.export(run, format=format, int8=int8, candidate=candidate, out=out, data=data))


@app.command()
def measure(model: ModelPath, as_json: AsJson = False) -> None:
    """Time a model on this machine."""
    _print(api.measure(model), output.print_timing, as_json)


@app.command()
def report(run: Run) -> None:
    """Draw a run's report.html again."""
    print(api.report(run))


@app.command()
def demo(
    out: Out = Path("demo-run"), time: Annotated[str | None, option("2m", "The whole wall clock.")] = None
) -> None:
    """Run a two-minute search on handwritten digits."""
    _print_result(api.demo(out, Budget(time=time)), out)


def _output_for(found: object) -> ModuleType:
    return text_output if getattr(found, "subject", None) == "text" else output


def _print(found: Any, in_words: Callable[[Any], None], as_json: bool) -> None:
    if as_json:
        print(found.model_dump_json())
    else:
        in_words(found)


def _print_result(result: object, out: Path) -> None:
    if not is_silent():  # as torchrun's other ranks are
        _output_for(result).print_result(result, out)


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

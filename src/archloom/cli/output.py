"""What the commands print."""

import csv
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from archloom.errors import ArchloomError
from archloom.progress import count, say
from archloom.tables import as_text

if TYPE_CHECKING:
    from archloom.inference.predictor import Prediction
    from archloom.model import Evaluation
    from archloom.pipeline.setup import Check
    from archloom.runs.result import Result


def print_result(result: "Result", out: Path) -> None:
    print(result.description)
    print(f"{_costs(result.params, result.macs, result.latency_ms)}; made in {result.seconds:.0f} s")
    if result.test is None:
        print(f"Not trained. Next: archloom train {shlex.quote(str(out / 'architecture.json'))} DATA --out RUN")
        return
    print(f"Accuracy: {result.test.accuracy:.2%} on {result.test.images} test images", end="")
    print(f" ({result.validation_accuracy:.2%} on {result.data.validation} validation images)")
    print(f"Model: {out / 'model.onnx'}   Report: {out / 'report.html'}")
    print(f"Next: archloom predict {shlex.quote(str(out))} IMAGE")


def print_check(check: "Check", as_json: bool) -> None:
    from archloom.pipeline.reading import describe_data

    if as_json:
        print(check.model_dump_json())
        return
    print("\n".join(describe_data(check.data)))
    print(f"Classes: {', '.join(check.data.classes)}")
    print(f"Images are cached at {check.data.width}×{check.data.height} px.")
    smallest = _costs(check.smallest.params, check.smallest.macs, check.smallest.latency_ms)
    print(f"The budget can be met. The smallest network has {smallest}.")
    if check.stock_models:
        print("Whole pretrained models that fit:")
    elif check.method == "assemble":
        print("No whole pretrained model fits; parts do.")
    for description, cost in check.stock_models.items():
        print(f"  {description}: {_costs(cost.params, cost.macs, cost.latency_ms)}")
    if check.search_seconds and check.training_seconds:
        print(f"The search would get about {check.search_seconds:.0f} s and the winner {check.training_seconds:.0f} s.")


def print_predictions(answers: Iterable["Prediction | ArchloomError"]) -> bool:
    """Returns whether every input was read."""
    from archloom.data.folders import printable

    writer, complete = csv.writer(sys.stdout, lineterminator="\n"), True
    writer.writerow(["path", "label", "confidence"])
    for answer in answers:
        if isinstance(answer, ArchloomError):
            say(f"archloom: {answer}")
            complete = False
        else:
            path = printable(answer.path or "")
            writer.writerow([as_text(path), as_text(answer.label), f"{answer.confidence:.4f}"])
    return complete


def print_evaluation(evaluation: "Evaluation", as_json: bool) -> None:
    for message in evaluation.skipped:
        say(f"archloom: {message}")
    if as_json:
        print(evaluation.model_dump_json())
        return
    part = "" if evaluation.part == "all" else f" {evaluation.part}"
    print(f"Accuracy: {evaluation.accuracy:.2%} on {evaluation.images}{part} images", end="")
    print(f" (balanced: {evaluation.balanced_accuracy:.2%})")
    if evaluation.seen:
        rest = "" if evaluation.unseen_accuracy is None else f" On the others: {evaluation.unseen_accuracy:.2%}."
        print(f"The run trained or validated on {evaluation.seen} of them, which flatters that figure.{rest}")
    width = max(len("class"), *map(len, evaluation.per_class))
    print(f"{'class':<{width}}  images  recall  precision")
    for name, figures in evaluation.per_class.items():
        print(f"{name:<{width}}  {figures.images:>6}  {_percent(figures.recall):>6}  {_percent(figures.precision):>9}")


def _costs(params: int, macs: int, latency_ms: float | None) -> str:
    latency = "" if latency_ms is None else f", {latency_ms:.3g} ms"
    return f"{count(params)} parameters, {count(macs)} MACs{latency}"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"

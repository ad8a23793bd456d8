"""What the commands print."""

import csv
import shlex
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from archloom.errors import ArchloomError
from archloom.progress import count, say
from archloom.tables import as_text

if TYPE_CHECKING:
    from archloom.evaluation import Evaluation
    from archloom.inference.predictor import Prediction
    from archloom.pipeline.exporting import Export
    from archloom.pipeline.setup import Check
    from archloom.runs.result import Outcome, Result
    from archloom.runs.stored import Timing

_LITTLE_OF_A_LIMIT = 1 / 3


def print_network(result: "Outcome", out: Path) -> None:
    measured = costs(result.params, result.macs, result.latency_ms, result.request["budget"])
    print(f"{result.description}\n{measured}; made in {result.seconds:.0f} s")
    for note in result.notes:
        print(note)
    if result.training is None:
        print(f"Not trained. Next: archloom train {shlex.quote(str(out / 'architecture.json'))} DATA --out RUN")


def print_files(out: Path) -> None:
    print(f"Model: {out / 'model.onnx'}   Report: {out / 'report.html'}")


def print_result(result: "Result", out: Path) -> None:
    print_network(result, out)
    if (test := result.test) is None:
        return
    low, high = test.interval
    print(f"Accuracy: {test.accuracy:.2%} on {test.images} test images ({low:.1%} to {high:.1%})", end="")
    print(f"; balanced {test.balanced_accuracy:.2%}; validation {result.validation_accuracy:.2%}")
    winner, rivals = result.candidates[result.winner], [each for each in result.candidates if each.stock and each.race]
    if rivals and winner.race and not winner.stock:
        print(f"After a short training it had {winner.race[0]:.1%} and the stock model {rivals[0].race[0]:.1%}", end="")
        print("; full training would narrow that gap.")
    limits = result.request["budget"]
    used = [getattr(result, name) / limits[name] for name in ("params", "macs", "latency_ms") if limits[name]]
    if limits["seconds"] and used and max(used) < _LITTLE_OF_A_LIMIT:
        print("It uses little of the limit. More --time would let a larger network be trained, which may do better.")
    print_files(out)
    print(f"Next: archloom predict {shlex.quote(str(out))} IMAGE")


def print_export(export: "Export") -> None:
    print(export.path)
    if export.architecture:
        command = f"archloom train {shlex.quote(str(export.architecture))} DATA --out RUN"
        say(f"{export.description} was trained only for the race. To train it fully: {command}")
    if export.int8:
        for name, each in (("float32", export.int8.float32), ("int8", export.int8.int8)):
            accuracies = f"validation {each.validation_accuracy:.2%}  test {each.test_accuracy:.2%}"
            print(f"{name:<8}{each.latency_ms:>7.3g} ms {count(each.bytes):>6}B  {accuracies}")
        verdict = "Use int8: it is faster and as accurate" if export.int8.recommended else "Keep float32"
        print(f"{verdict}. int8 changes {export.int8.answers_changed:.1%} of the answers on validation images.")


def print_timing(timing: "Timing") -> None:
    print(f"{timing.latency_ms:.3g} ms for one input on one thread")
    if timing.made_latency_ms:
        ratio = timing.latency_ms / timing.made_latency_ms
        print(
            f"That is {ratio:.3g} times its latency where it was made. Divide a limit for this machine by {ratio:.3g}",
            end="",
        )
        print(" to get the --latency for a search there.")


def print_check(check: "Check") -> None:
    from archloom.pipeline.reading import describe_data

    print("\n".join(describe_data(check.data)))
    print(f"Classes: {', '.join(check.data.classes)}")
    for note in check.notes:
        print(note)
    print(f"Images are cached at {check.data.width}×{check.data.height} px.")
    smallest = costs(check.smallest.params, check.smallest.macs, check.smallest.latency_ms)
    print(f"The budget can be met. The smallest network has {smallest}.")
    if check.stock_models:
        print("Whole pretrained models that fit:")
    elif check.method == "assemble":
        print("No whole pretrained model fits; parts do.")
    for description, cost in check.stock_models.items():
        print(f"  {description}: {costs(cost.params, cost.macs, cost.latency_ms)}")
    if check.search_seconds and check.training_seconds:
        print(f"The search would get about {check.search_seconds:.0f} s and the winner {check.training_seconds:.0f} s.")


def print_predictions(answers: Iterable["Prediction | ArchloomError"]) -> bool:
    """Returns whether every input was read."""
    from archloom.data.listing import printable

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


def print_evaluation(evaluation: "Evaluation") -> None:
    for message in evaluation.skipped:
        say(f"archloom: {message}")
    part = "" if evaluation.part == "all" else f" {evaluation.part}"
    print(f"Accuracy: {evaluation.accuracy:.2%} on {evaluation.images}{part} images", end="")
    print(f" (balanced: {evaluation.balanced_accuracy:.2%})")
    if evaluation.copies:
        print(f"{evaluation.copies} more files repeat one of those, and are not counted.")
    if evaluation.seen:
        rest = "" if evaluation.unseen_accuracy is None else f" On the others: {evaluation.unseen_accuracy:.2%}."
        print(f"The run trained or validated on {evaluation.seen} of them, which flatters that figure.{rest}")
    width = max(len("class"), *map(len, evaluation.per_class))
    print(f"{'class':<{width}}  images  recall  precision")
    for name, figures in evaluation.per_class.items():
        print(f"{name:<{width}}  {figures.images:>6}  {_percent(figures.recall):>6}  {_percent(figures.precision):>9}")


def costs(params: int, macs: int, latency_ms: float | None, limits: Mapping[str, float | None] | None = None) -> str:
    def limit(name: str) -> str:
        most = (limits or {}).get(name)
        return f" (limit {f'{most:g}' if name == 'latency_ms' else count(most)})" if most else ""

    latency = "" if latency_ms is None else f", {latency_ms:.3g} ms{limit('latency_ms')}"
    return f"{count(params)} parameters{limit('params')}, {count(macs)} MACs{limit('macs')}{latency}"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"

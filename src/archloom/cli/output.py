"""What the commands print."""

import csv
import shlex
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from archloom.errors import ArchloomError
from archloom.inference.headline import comparisons, counted, percent, scope, span, weakest_first
from archloom.progress import count, say
from archloom.tables import as_text

if TYPE_CHECKING:
    from archloom.inference.metrics import Figures
    from archloom.inference.predictor import Prediction
    from archloom.records.result import Export, Outcome, Result
    from archloom.records.stored import Timing
    from archloom.tasks.classification.evaluation import Evaluation
    from archloom.tasks.classification.task import Check
    from archloom.tasks.language.result import TextCheck, TextEvaluation, TextResult

_LITTLE_OF_A_LIMIT, _MOST_OF_THE_TIME = 1 / 3, 0.8
_MOST_ROWS = 30
_STAGES = ("start", "search", "finalists", "teacher", "training", "export")  # the rest is first use


def _print_network(result: Outcome, out: Path) -> None:
    measured = _costs(result.params, result.macs, result.latency_ms, result.request["budget"])
    print(f"{result.description}\n{measured}; made in {result.seconds:.0f} s")
    for note in result.notes:
        print(note)
    if result.request.get("search_only"):
        print(f"Not trained. Next: archloom train {shlex.quote(str(out / 'architecture.json'))} DATA --out RUN")


def _print_files(out: Path) -> None:
    print(f"Model: {out / 'model.onnx'}   Report: {out / 'report.html'}")


def print_result(result: Result, out: Path) -> None:
    _print_network(result, out)
    if (test := result.test) is None:
        return
    _print_figures(test, "test")
    print(f"Validation accuracy: {percent(result.validation_accuracy, 2)}")
    _print_stock_rival(result)
    if _may_gain_from_more_time(result):
        print("It uses under a third of what the limits allow. With more --time, a larger network may do better.")
    _print_files(out)
    print(f"Next: archloom predict {shlex.quote(str(out))} IMAGE")


def _print_figures(figures: Figures, part: str) -> None:
    print(f"Accuracy: {percent(figures.accuracy, 2)} {scope(figures, part)}")
    for line in comparisons(figures):
        print(f"  {line}")
    for warning in figures.warnings:
        print(f"Warning: {warning}")


def _print_stock_rival(result: Result) -> None:
    winner, stock = result.candidates[result.winner], [each for each in result.candidates if each.stock and each.race]
    if stock and winner.race and not winner.stock:
        own, rival = winner.race[0], max(each.race[0] for each in stock)
        gap = " Longer training may narrow that gap." if percent(own) != percent(rival) and own > rival else ""
        print(f"After the race's first round it had {percent(own)} and the stock model {percent(rival)}.{gap}")


def _may_gain_from_more_time(result: Result) -> bool:
    """Whether a search that still makes mistakes used up its time and found only networks far below the limits."""
    limits = result.request["budget"]
    limited = [name for name in ("params", "macs", "latency_ms") if limits[name]]
    if result.method == "train" or result.validation_accuracy == 1 or not (limited and limits["seconds"]):
        return False
    used = max((getattr(each, name) or 0) / limits[name] for each in [result, *result.candidates] for name in limited)
    on_the_clock = sum(result.stage_seconds.get(stage, 0) for stage in _STAGES)
    return bool(used < _LITTLE_OF_A_LIMIT and on_the_clock > _MOST_OF_THE_TIME * limits["seconds"])


def print_export(export: Export) -> None:
    print(export.path)
    if export.architecture:
        command = f"archloom train {shlex.quote(str(export.architecture))} DATA --out RUN"
        say(f"This is {export.description} as it left the race. To train it fully: {command}")
    if export.int8:
        for name, each in (("float32", export.int8.float32), ("int8", export.int8.int8)):
            accuracies = f"validation {each.validation_accuracy:.2%}  test {each.test_accuracy:.2%}"
            print(f"{name:<8}{each.latency_ms:>7.3g} ms {count(each.bytes):>6}B  {accuracies}")
        verdict = "Use int8: it is faster and about as accurate" if export.int8.recommended else "Keep float32"
        print(f"{verdict}. int8 changes {export.int8.answers_changed:.1%} of the answers on validation images.")
        print("The run may have trained on those, so the test figure is the one to quote.")


def print_timing(timing: Timing) -> None:
    print(f"{timing.latency_ms:.3g} ms for one input on one thread")
    if timing.made_latency_ms:
        ratio = timing.latency_ms / timing.made_latency_ms
        advice = f"Divide a limit for this machine by {ratio:.3g} to get the --latency for a search there."
        print(f"That is {ratio:.3g} times its latency where it was made. {advice}")


def print_check(check: Check) -> None:
    print("\n".join(check.data.describe()))
    print(f"Classes: {', '.join(check.data.classes)}")
    for note in check.notes:
        print(note)
    cached = f"{check.data.width}×{check.data.height} px"
    print(f"A typical image is {check.data.longest_side:,} px long, and they are cached at {cached}.")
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


def print_predictions(answers: Iterable[Prediction | ArchloomError]) -> bool:
    """Prints the answers as CSV and the errors as messages. Returns whether every input was read."""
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


def print_evaluation(evaluation: Evaluation) -> None:
    for message in evaluation.skipped:
        say(f"archloom: {message}")
    say("\n".join([f"The labels come from {evaluation.labels_from}.", *evaluation.notes]))
    _print_figures(figures := evaluation.unseen or evaluation, evaluation.part)
    if evaluation.unseen:
        print(
            f"Not counted: {counted(evaluation.seen or 0, 'image')} that the run has learned from, or their like. "
            f"With them the accuracy would be {percent(evaluation.accuracy, 2)}."
        )
    if evaluation.copies:
        print(f"Not counted: {counted(evaluation.copies, 'file repeats', 'files repeat')} another.")
    _print_classes(figures)


def _print_classes(figures: Figures) -> None:
    is_long = len(figures.per_class) > _MOST_ROWS
    names = weakest_first(figures)[:_MOST_ROWS] if is_long else list(figures.per_class)
    labels = [name if name.isprintable() else repr(name) for name in names]
    width = max(len("class"), *map(len, labels))
    print(f"{'class':<{width}}  images  recall     95% interval  precision")
    for label, each in zip(labels, map(figures.per_class.__getitem__, names), strict=True):
        recall = f"{percent(each.recall):>6}  {span(each.interval):>15}"
        print(f"{label:<{width}}  {each.images:>6}  {recall}  {percent(each.precision):>9}")
    if is_long:
        print(f"The table has {len(names)} of {len(figures.per_class):,} classes, the weakest first; --json has all.")


def print_text_result(result: TextResult, out: Path) -> None:
    _print_network(result, out)
    if result.training is not None:
        print(f"Perplexity: {result.test_perplexity:.1f} on {result.data.test:,} test tokens", end="")
        print(f"; validation {result.validation_perplexity:.1f}; after {result.training.epochs:.3g} epochs")
        _print_files(out)


def print_text_check(check: TextCheck) -> None:
    print("\n".join(check.data.describe()))
    print(f"The budget can be met. The smallest model has {_costs(**check.smallest.limited())}.")
    print(f"A search would deliver width {check.width}: {_costs(**check.cost.limited())}.")


def print_text_evaluation(evaluation: TextEvaluation) -> None:
    part = "" if evaluation.part == "all" else f" {evaluation.part}"
    print(f"Perplexity: {evaluation.perplexity:.2f} on {evaluation.tokens:,}{part} tokens", end="")
    print(f", of which {evaluation.unknown_share:.1%} are unknown words")


def _costs(params: int, macs: int, latency_ms: float | None, limits: Mapping[str, float | None] | None = None) -> str:
    def limit(name: str) -> str:
        most = (limits or {}).get(name)
        return f" (limit {f'{most:g}' if name == 'latency_ms' else count(most)})" if most else ""

    latency = "" if latency_ms is None else f", {latency_ms:.3g} ms{limit('latency_ms')}"
    return f"{count(params)} parameters{limit('params')}, {count(macs)} MACs{limit('macs')}{latency}"

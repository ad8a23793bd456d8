"""What the commands print about text."""

from pathlib import Path
from typing import TYPE_CHECKING

from archloom.cli import output

if TYPE_CHECKING:
    from archloom.tasks.language.result import TextCheck, TextEvaluation, TextResult


def print_result(result: TextResult, out: Path) -> None:
    output.print_network(result, out)
    if result.training is not None:
        print(f"Perplexity: {result.test_perplexity:.1f} on {result.data.test:,} test tokens", end="")
        print(f"; validation {result.validation_perplexity:.1f}; after {result.training.epochs:.3g} epochs")
        output.print_files(out)


def print_check(check: TextCheck) -> None:
    print("\n".join(check.data.describe()))
    print(f"The budget can be met. The smallest model has {output.costs(**check.smallest.limited())}.")
    print(f"A search would deliver width {check.width}: {output.costs(**check.cost.limited())}.")


def print_evaluation(evaluation: TextEvaluation) -> None:
    part = "" if evaluation.part == "all" else f" {evaluation.part}"
    print(f"Perplexity: {evaluation.perplexity:.2f} on {evaluation.tokens:,}{part} tokens", end="")
    print(f", of which {evaluation.unknown_share:.1%} are unknown words")

"""A trained language model, opened from a run folder or an ONNX file."""

from __future__ import annotations  # or `inspect.signature` would need the names that are not imported yet

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from archloom.data.sources import Data
from archloom.errors import ArchloomError
from archloom.inference.predictor import Prediction
from archloom.records.stored import StoredModel
from archloom.storage import digest
from archloom.tasks.language.corpus import (
    END,
    UNKNOWN,
    numbered,
    read_corpus,
    read_parts,
    read_tokens,
    tokenised,
    with_held_out_parts,
)
from archloom.tasks.language.predictor import TextPredictor
from archloom.tasks.language.result import TextEvaluation, TextResult

if TYPE_CHECKING:
    from torch import nn

_CONTEXT = 500  # tokens


class LanguageModel(StoredModel):
    """Only `module` needs torch."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        self._predictor = TextPredictor(self.onnx_path.read_bytes(), self.onnx_path)
        self.words, self._made_latency_ms = self._predictor.words, self._predictor.made_latency_ms

    @cached_property
    def module(self) -> nn.Module:
        """The PyTorch network in evaluation mode: one step, from words and a state to log probabilities and a state."""
        run = self._require_run()
        from archloom.networks.weights import load_weights
        from archloom.tasks.language.network import Recurrent

        return load_weights(Recurrent.read(run.architecture).build(), run.weights)

    def next_words(self, text: str, count: int = 5) -> dict[str, float]:
        """The likeliest words to follow the text, with their probabilities."""
        tokens = tokenised(text)
        return self._after(tokens if text.endswith("\n") else tokens[:-1], count)

    def predict(self, files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> list[Prediction]:
        """For each text file, the word that is likeliest to continue its last line."""
        predictions = []
        for file in [files] if isinstance(files, str | os.PathLike) else files:
            ((word, probability),) = self._after(read_tokens(Path(file))[:-1], 1).items()
            predictions.append(Prediction(str(file), word, probability))
        return predictions

    def predict_each(self, files: Iterable[str | os.PathLike[str]]) -> Iterator[Prediction | ArchloomError]:
        for file in files:
            try:
                yield from self.predict(file)
            except (ArchloomError, OSError) as error:
                yield ArchloomError(f"Cannot read {file}: {error.strerror}.") if isinstance(error, OSError) else error

    def _after(self, tokens: list[str], count: int) -> dict[str, float]:
        state = self._predictor.start()
        for word in numbered([END, *tokens][-_CONTEXT:], self.words).astype(np.int64):
            log_probabilities, state = self._predictor.step(word[None], state)
        best = np.argsort(-log_probabilities[0])[:count]
        return {self.words[word]: float(np.exp(log_probabilities[0, word])) for word in best}

    def evaluate(self, data: Data) -> TextEvaluation:
        """Scores the test part of the text, or else its validation part, or else all of it.

        The run's own text is divided as the run divided it.
        """
        parts = read_parts(data)
        if "train" in parts and self._was_trained_on((divided := with_held_out_parts(parts))["train"], data):
            parts = divided
        part = next(part for part in ("test", "validation", "train") if part in parts)
        tokens = numbered(parts[part], self.words)
        return TextEvaluation(
            part="all" if part == "train" else part,
            tokens=len(tokens),
            unknown_share=float(np.mean(tokens == self.words.index(UNKNOWN))),
            perplexity=self._predictor.perplexity(tokens),
        )

    def _was_trained_on(self, tokens: list[str], data: Data) -> bool:
        """Whether these tokens of the data are the run's training text. A stopped run has only its journal to tell."""
        if self._run is None:
            return False
        if self._run.result.exists():
            trained_on = self._run.read_result(TextResult).data.training_digest
            return digest(numbered(tokens, self.words).tobytes()) == trained_on
        from archloom.run.migration import read_journal  # `predict` should not wait for it

        with suppress(ArchloomError):  # too short a text to train on is not the run's
            return (journal := read_journal(self._run)) is not None and journal.data_digest == read_corpus(data).digest
        return False

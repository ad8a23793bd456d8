"""Running an exported language model."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from archloom.clock import fastest_seconds
from archloom.cores import usable_cores
from archloom.errors import ArchloomError
from archloom.inference.session import open_described
from archloom.tasks.language.corpus import as_streams

INPUTS, OUTPUTS = ["words", "state"], ["log_probabilities", "next_state"]
_GROUP, _GROUPS, _SHORTEST_STREAM = 16, 2, 2000


class TextPredictor:
    def __init__(self, model: bytes, name: str | Path = "The model") -> None:
        self._session, metadata = open_described(model, name)
        if "words" not in metadata:
            raise ArchloomError(f"{name} has no class names or words in it. Give a model that archloom exported.")
        self.words: list[str] = json.loads(metadata["words"])
        self.made_latency_ms: float | None = json.loads(metadata.get("latency_ms", "null"))

    def start(self, streams: int = 1) -> np.ndarray:
        return np.zeros((streams, self._session.get_inputs()[1].shape[1]), np.float32)

    def step(self, words: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_probabilities, state = self._session.run(None, dict(zip(INPUTS, (words, state), strict=True)))
        return log_probabilities, state

    def perplexity(self, tokens: np.ndarray) -> float:
        """A long text is cut into streams that run side by side, each from an empty state."""
        streams = _streams(len(tokens))
        inputs, targets = (np.array_split(each, -(-streams // _GROUP), 1) for each in as_streams(tokens, streams))
        with ThreadPoolExecutor(_GROUPS) as pool:
            loss = sum(pool.map(self._total_loss, inputs, targets)) / len(tokens)
        return math.exp(loss) if loss < 700 else math.inf

    def _total_loss(self, inputs: np.ndarray, targets: np.ndarray) -> float:
        state, total = self.start(inputs.shape[1]), 0.0
        for words, wanted in zip(inputs, targets, strict=True):
            log_probabilities, state = self.step(np.ascontiguousarray(words), state)
            total -= float(log_probabilities[wanted >= 0, wanted[wanted >= 0]].sum())
        return total

    def seconds_for(self, tokens: int) -> float:
        """The time that `perplexity` would take for so many tokens."""
        streams = _streams(tokens)
        group = min(streams, _GROUP)
        seconds = fastest_seconds(lambda: self.step(np.zeros(group, np.int64), self.start(group)), 3)
        return seconds * tokens / group / min(-(-streams // _GROUP), usable_cores())


def _streams(tokens: int) -> int:
    return max(1, min(_GROUP * _GROUPS, tokens // _SHORTEST_STREAM))

"""A language model around a cell, and its description as a file."""

from typing import Literal

import torch
from pydantic import Field, field_validator
from torch import Tensor, nn
from torch.nn import functional as F

from archloom.storage import Document
from archloom.targets.budget import Cost
from archloom.tasks.language.cells import Cell, FixedCell, Lstm
from archloom.tasks.language.naming import LSTM, NODES, parse_cell, write_cell

PAPER_WIDTH, _PAPER_START = 850, 0.04
# The paper's rates: of whole words, of the embedding, of the cell's input, of its state and of its output.
_WORDS, _EMBEDDING, _INPUT, _STATE, _OUTPUT = 0.1, 0.2, 0.75, 0.25, 0.75


class LanguageNetwork(nn.Module):
    """The decoder shares the embedding's weights."""

    dropout = 0.0  # a share of the paper's rates, which the trainer sets

    def __init__(self, cell: Cell, words: int, width: int) -> None:
        super().__init__()
        self.cell, self.embedding = cell, nn.Embedding(words, width)
        bound = _PAPER_START * (PAPER_WIDTH / width) ** 0.5  # a narrow cell would pass on next to nothing
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)
        self.bias = nn.Parameter(torch.zeros(words))

    def forward(self, words: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step: from a word and a state for each stream, to the next word's log probabilities and state."""
        outputs, state = self.cell(self.embedding(words)[None], state)
        return self.decode(outputs[0]).log_softmax(-1), state

    def start(self, streams: int) -> Tensor:
        return self.bias.new_zeros(streams, self.cell.state_width)

    def read(self, words: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For steps × streams: the cell's outputs, the same after dropout, and the last state."""
        inputs = self.embedding(words)
        if not (self.training and self.dropout):
            outputs, state = self.cell(inputs, state)
            return outputs, outputs, state
        like = inputs[0].detach()  # each mask serves all steps
        inputs = inputs * self._mask(self.bias, _WORDS)[words, None]
        inputs = inputs * (self._mask(like, _EMBEDDING) * self._mask(like, _INPUT))
        outputs, state = self.cell(inputs, state, self._mask(like, _STATE))
        return outputs, outputs * self._mask(like, _OUTPUT), state

    def decode(self, outputs: Tensor) -> Tensor:
        return F.linear(outputs, self.embedding.weight, self.bias)

    def _mask(self, like: Tensor, rate: float) -> Tensor:
        return F.dropout(torch.ones_like(like), self.dropout * rate)


class Recurrent(Document):
    family: Literal["recurrent"] = "recurrent"
    cell: str  # each node's activation and predecessor, or "lstm"
    width: int = Field(ge=4, le=2048)
    words: int = Field(ge=2, le=100_000)

    @field_validator("cell")
    @classmethod
    def _in_standard_form(cls, cell: str) -> str:
        return cell if cell == LSTM else write_cell(parse_cell(cell))

    def build(self) -> LanguageNetwork:
        cell = Lstm(self.width) if self.cell == LSTM else FixedCell(self.width, parse_cell(self.cell))
        return LanguageNetwork(cell, self.words, self.width).eval()

    def describe(self) -> str:
        return f"{'LSTM' if self.cell == LSTM else f'recurrent cell ({self.cell})'} of width {self.width}"

    def cost(self) -> Cost:
        """For one word. In one step, every weight in a matrix is multiplied once."""
        matrices, biases = (8, 8 * self.width) if self.cell == LSTM else (2 * (NODES + 2), 0)
        macs = self.words * self.width + matrices * self.width**2
        return Cost(params=macs + self.words + biases, macs=macs)

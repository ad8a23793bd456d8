"""How a recurrent cell is written, and whether an ARCH argument means one."""

import re
from pathlib import Path

from pydantic import ConfigDict

from archloom.methods.gdas.settings import RECURRENT
from archloom.storage import Document

ACTIVATIONS = ("tanh", "relu", "sigmoid", "identity")
NODES = 8
LSTM = "lstm"
PUBLISHED = {"gdas-rnn": "relu 0, relu 0, identity 1, relu 1, tanh 0, relu 2, identity 4, identity 2", LSTM: LSTM}
_NODE = re.compile(rf"({'|'.join(ACTIVATIONS)})\s+([0-9]+)")

Nodes = list[tuple[str, int]]  # each node's activation and predecessor


def parse_cell(cell: str) -> Nodes:
    matches = [_NODE.fullmatch(node.strip()) for node in cell.lower().split(",")]
    nodes = [(match[1], int(match[2])) for match in matches if match]
    if len(nodes) != NODES or len(matches) != NODES or any(source > at for at, (_, source) in enumerate(nodes)):
        raise ValueError(
            f"a cell has {NODES} nodes, each with one of {', '.join(ACTIVATIONS)} and an earlier node, "
            f"as in {PUBLISHED['gdas-rnn']!r}"
        )
    return nodes


def write_cell(nodes: Nodes) -> str:
    return ", ".join(f"{activation} {source}" for activation, source in nodes)


class _Header(Document):
    model_config = ConfigDict(extra="ignore")

    family: str = ""


def is_recurrent(architecture: str | Path) -> bool:
    if Path(architecture).is_file():
        return (header := _Header.cached(Path(architecture))) is not None and header.family == RECURRENT
    name = str(architecture).strip().lower()
    return name in PUBLISHED or bool(_NODE.match(name))

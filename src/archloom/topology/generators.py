"""Connected graphs of a given mean degree."""

import numpy as np

from archloom.errors import ArchloomError
from archloom.topology import kernels
from archloom.topology.graph import MOST_NODES, Graph
from archloom.topology.measures import is_connected

GENERATORS = ("ws-flex", "ws", "er", "ba", "harary", "ring", "complete")
_ATTEMPTS = 100


def check_family(generator: str, nodes: int) -> None:
    if generator not in GENERATORS:
        raise ArchloomError(f"There is no generator {generator!r}. Use {', '.join(GENERATORS)}.")
    if not 4 <= nodes <= MOST_NODES:
        raise ArchloomError(f"A generated graph has 4 to {MOST_NODES} nodes, not {nodes}.")


def lattice_edges(generator: str, nodes: int, degree: float) -> int:
    """The ring lattice's edge count. WS-flex differs from WS only in that its degree need not be even."""
    edges = round(degree * nodes / 2) if generator == "ws-flex" else int(degree // 2) * nodes
    return min(edges, nodes * (nodes - 1) // 2)


def generate(generator: str, nodes: int, degree: float, rewire: float = 0, seed: int = 0) -> Graph:
    check_family(generator, nodes)
    if generator == "complete":
        return Graph.complete(nodes)
    if not (2 <= degree <= nodes and 0 <= rewire <= 1 and 0 <= seed < 2**32):
        raise ArchloomError(f"The degree must be 2 to {nodes}, the rewiring probability 0 to 1, the seed 0 or more.")
    rewire = rewire if generator.startswith("ws") else 0.0
    origin = {"generator": generator, "k": degree, "p": rewire, "graph_seed": seed}
    if generator in ("ws-flex", "ws", "ring"):
        rows = np.empty(nodes * -(-nodes // 64), np.uint64)
        kernels.ws_flex(rows, nodes, lattice_edges(generator, nodes, degree), float(rewire), seed)
        candidates = iter([kernels.unpack(rows, nodes)])
    else:
        rng, edges = np.random.default_rng(seed), min(int(nodes * degree / 2), nodes * (nodes - 1) // 2)
        candidates = (_adjacency(generator, nodes, edges, rng) for _ in range(_ATTEMPTS))
    for adjacency in candidates:
        if is_connected(graph := Graph(adjacency, origin)):
            return graph
    raise ArchloomError(f"No connected graph of degree {degree:g} was found. Raise the degree.")


def _adjacency(generator: str, nodes: int, edges: int, rng: np.random.Generator) -> np.ndarray:
    """An Erdős-Rényi, Barabási-Albert or Harary graph, which may be disconnected."""
    if generator == "er":
        adjacency = np.zeros((nodes, nodes), bool)
        adjacency[np.tri(nodes, k=-1, dtype=bool)] = rng.permutation(nodes * (nodes - 1) // 2) < edges
        return adjacency | adjacency.T
    import networkx

    if generator == "ba":
        network = networkx.barabasi_albert_graph(nodes, edges // nodes, int(rng.integers(2**32)))
    else:
        network = networkx.hnm_harary_graph(nodes, edges)
    return networkx.to_numpy_array(network, range(nodes), bool)

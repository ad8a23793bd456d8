"""Measures of a graph, such as clustering and path length. Self-loops never count."""

from typing import Any

import numpy as np

from archloom.topology.graph import Graph
from archloom.topology.kernels import clustering_and_distances, pack


def position(graph: Graph) -> tuple[float, float]:
    """Mean clustering, and the mean distance between those pairs that a path joins."""
    clustering, total, pairs = clustering_and_distances(pack(graph.adjacency), graph.nodes)
    if graph.is_directed:
        import networkx

        clustering = networkx.average_clustering(networkx.DiGraph(graph.adjacency))
    return clustering, total / max(pairs, 1)


def is_connected(graph: Graph) -> bool:
    """Whether a path leads from every node to every other, along the directions of any directed edges."""
    return clustering_and_distances(pack(graph.adjacency), graph.nodes)[2] == graph.nodes * (graph.nodes - 1)


def summary(graph: Graph) -> dict[str, Any]:
    clustering, path_length = position(graph)
    edges = int(graph.adjacency.sum()) // (1 if graph.is_directed else 2)
    return {"nodes": graph.nodes, "edges": edges, "clustering": clustering, "path_length": path_length}


def further_measures(graph: Graph) -> dict[str, Any]:
    """The measures beyond `summary`. Transitivity, local efficiency and algebraic connectivity ignore directions."""
    import networkx

    plain = graph.adjacency | graph.adjacency.T
    distances, degrees = _distances(graph.adjacency), plain.sum(1)
    joined = np.isfinite(distances)
    eccentricities = np.where(joined, distances, 0).max(1)
    network = networkx.DiGraph(graph.adjacency.T)
    return {
        "directed": graph.is_directed,
        "connected": bool(joined.all()),
        "degree": float(graph.adjacency.sum(1).mean()),
        "transitivity": float(((1.0 * plain) @ plain * plain).sum() / max((degrees * (degrees - 1)).sum(), 1)),
        "diameter": int(eccentricities.max()),
        "radius": int(eccentricities.min()),
        "global_efficiency": _efficiency(graph.adjacency),
        "local_efficiency": float(np.mean([_efficiency(plain[np.ix_(row, row)]) for row in plain])),
        "algebraic_connectivity": max(0.0, float(np.linalg.eigvalsh(np.diag(degrees) - 1.0 * plain)[1])),
        "betweenness": float(np.mean(list(networkx.betweenness_centrality(network).values()))),
        "closeness": float(np.mean(list(networkx.closeness_centrality(network).values()))),
    }


def _distances(adjacency: np.ndarray) -> np.ndarray:
    from scipy.sparse.csgraph import shortest_path

    return shortest_path(np.ascontiguousarray(adjacency.T), unweighted=True)


def _efficiency(adjacency: np.ndarray) -> float:
    if len(adjacency) < 2:
        return 0.0
    return float((1 / _distances(adjacency)[~np.eye(len(adjacency), dtype=bool)]).mean())

import csv

import networkx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from typer.testing import CliRunner

import archloom
from archloom import ArchloomError
from archloom.cli.app import app
from archloom.topology.generators import GENERATORS, generate
from archloom.topology.graph import Graph
from archloom.topology.measures import further_measures, position, summary
from archloom.topology.plane import cover
from benchmarks.graphs import reference_ws_flex
from tests.making import as_graph


@given(st.integers(2, 140), st.floats(0, 0.4), st.booleans(), st.integers(0, 99))
def test_clustering_and_path_length_equal_networkx_s(nodes, density, directed, seed):
    network = networkx.gnp_random_graph(nodes, density**2, seed, directed)
    lengths = [each for _, row in networkx.all_pairs_shortest_path_length(network) for each in row.values() if each]
    graph = as_graph(network)
    assert position(graph) == pytest.approx((networkx.average_clustering(network), np.mean(lengths or [0])))
    assert (Graph.from_code(graph.code).adjacency == graph.adjacency).all()


def test_the_further_measures_equal_networkx_s():
    network = networkx.connected_watts_strogatz_graph(70, 6, 0.2, seed=1)
    found = further_measures(as_graph(network))
    for name in ("transitivity", "diameter", "radius", "global_efficiency", "local_efficiency"):
        assert found[name] == pytest.approx(getattr(networkx, name)(network))
    assert found["algebraic_connectivity"] == pytest.approx(networkx.algebraic_connectivity(network, seed=0))
    assert not further_measures(as_graph(networkx.disjoint_union(network, networkx.path_graph(3))))["connected"]


def test_the_reference_generator_gives_a_published_graph():
    found = summary(as_graph(reference_ws_flex(64, 8.882192815470644, 0.24500844509569245, 3)))
    assert (found["edges"], round(found["clustering"], 6), round(found["path_length"], 6)) == (284, 0.367281, 2.287202)


@pytest.mark.parametrize(("nodes", "degree", "rewire"), [(16, 3.3, 0.5), (30, 25.5, 0.9), (70, 7.4, 0.2)])
def test_ws_flex_has_the_distribution_of_the_paper_s_generator(nodes, degree, rewire):
    ours = [generate("ws-flex", nodes, degree, rewire, seed) for seed in range(1000)]
    theirs = [as_graph(reference_ws_flex(nodes, degree, rewire, seed)) for seed in range(150)]
    for statistic in (lambda g: position(g)[0], lambda g: position(g)[1], lambda g: g.adjacency.sum(1).var()):
        samples = (np.round([statistic(graph) for graph in graphs], 9) for graphs in (ours, theirs))
        assert ks_2samp(*samples, method="asymp").pvalue > 0.002
    assert {summary(graph)["edges"] for graph in ours} == {round(degree * nodes / 2)}


@pytest.mark.parametrize("generator", GENERATORS)
def test_every_generator_gives_connected_graphs_that_its_table_row_makes_again(generator):
    graphs = archloom.graphs.sample(generator, 12, set="fine", seeds=1)
    for graph in graphs[:: len(graphs) // 5 + 1]:
        assert networkx.is_connected(networkx.Graph(graph.adjacency))
        again = generate(generator, 12, *(graph.origin.get(name, 0) for name in ("k", "p", "graph_seed")))
        assert again.code == graph.code


def test_the_command_passes_its_options_on():
    printed = CliRunner().invoke(app, "graphs sample --nodes 12 --degree 5 --rewire 0.5 --seed 3").stdout
    assert [row["adjacency"] for row in csv.DictReader(printed.splitlines())] == [
        generate("ws-flex", 12, 5, 0.5, 3).code
    ]


def test_a_ring_has_the_textbook_clustering():
    assert position(generate("ring", 100, 10))[0] == pytest.approx(3 * (10 - 2) / (4 * (10 - 1)))


@pytest.mark.slow
def test_the_sets_for_sixteen_nodes_cover_what_the_paper_s_do():
    fine, coarse = cover("ws-flex", 16, 30).binned()
    assert 2698 <= len(fine) < 1.3 * 2698
    assert 38 <= len(coarse) <= 52
    assert set(coarse) <= set(fine)


def test_a_graph_is_found_for_a_requested_point_or_the_nearest_is_named():
    (graph,) = archloom.graphs.sample(nodes=32, clustering=0.45, path_length=1.9, seeds=1)
    assert position(graph) == pytest.approx((0.45, 1.9), abs=0.01)
    with pytest.raises(ArchloomError, match="The nearest has"):
        archloom.graphs.sample(nodes=32, clustering=0.95, path_length=3, seeds=1)

import networkx
import numpy as np
import pytest

from archloom import ArchloomError
from archloom.topology.files import read_graphs

# A triangle with a tail: a-b, b-c, a-c, c-d.
EXPECTED = [[0, 1, 1, 0], [1, 0, 1, 0], [1, 1, 0, 1], [0, 0, 1, 0]]


def read(tmp_path, text, **options):
    (tmp_path / "graph.csv").write_bytes(text.encode())
    return read_graphs(tmp_path / "graph.csv", **options)[0].adjacency.astype(int).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "0 1\n1 2\n0 2\n2 3\n",
        "# made by networkx\n0 1 {}\n1 2 {}\n0  2 {}\n2 3 {}\n3 3 {}",
        "0 1 {'weight': 4, 'kind': 'x'}\n1 2 {'weight': 1}\n0 2 {}\n2 3 {}\n",
        "1,2.0\n2,3.0\n1,3.0\n3,4.0\n",
        "pre,post,synapses\n#1,#2,3\n#2,#3,1\n#1,#3,1\n#3,#4,2\n#1,#4,0\n",
        ",u,v,w,x\nu,0,1,1,0\nv,1,0,1,0\nw,1,1,0,1\nx,0,0,1,0\n",
        "0,5,7,0\n5,0,2,0\n7,2,0,1\n0,0,1,0\n",
        "0,1\na,b\nb,c\na,c\nc,d\n",
        "0,1\n1,2\n0,1\n0,2\n2,3\n",
        ",0,1\n0,0,1\n1,1,2\n2,0,2\n3,2,3\n",
        ",0,1,2\n0,a,b,1\n1,b,c,2\n2,a,c,1\n3,c,d,1\n4,a,d,0\n",
        "0,1,2,3\n0,1,1,0\n1,0,1,0\n1,1,0,1\n0,0,1,0\n",
        "source,target\n0,1\n1,2\n0,2\n2,3\n",
        "1.0E+00,2\n2e+0,3\n1.000000e+00,3\n3,4\n",
        "c,d\nb,c\na,b\nc,a\n",
        "\ufeffMy brain;;\r\n\r\nTarget;SOURCE;Weight\r\na;b;0,5\r\nb;c;1\r\n;;\r\na;c;2\r\nc;d;1\r\na;d;0\r\n",
        "9\t10\n10\t11\n9\t11\n11\t100\n",
        "0,1,1,0\n1,0,1,0\n1,1,0,1\n0,0,1,0\n",
        "1 .5 2e3 0\n1 1 1 0\n1 1 1 1\n0 0 1 1\n",
        ",a,b,c,d\na,,1,1,\nb,1,,1,\nc,1,1,,1\nd,,,1,\n",
        ",0,1,2,3\n0,0,1,1,0\n1,1,0,1,0\n2,1,1,0,1\n3,0,0,1,0\n",
        "a,b,c,d\n0,1,1,0\n1,0,1,0\n1,1,0,1\n0,0,1,0\n",
        "a b c d\na 0 1 1 0\nb 1 0 1 0\nc 1 1 0 1\nd 0 0 1 0\n",
        "a,0,1,1,0\nb,1,0,1,0\nc,1,1,0,1\nd,0,0,1,0\n",
    ],
)
def test_a_graph_is_read_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == EXPECTED


def test_weights_in_graphml_and_arrays_count_as_in_text(tmp_path):
    network = networkx.Graph([(0, 1), (1, 2, {"weight": 2.0}), (0, 2, {"weight": 0.0})])
    networkx.write_graphml(network, tmp_path / "a.graphml")
    assert read_graphs(tmp_path / "a.graphml")[0].adjacency.astype(int).tolist() == [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    network.add_edge(0, 2, weight=np.nan)
    networkx.write_graphml(network, tmp_path / "a.graphml")
    np.save(tmp_path / "a.npy", networkx.to_numpy_array(network))
    for name in ("a.graphml", "a.npy"):
        with pytest.raises(ArchloomError, match="NaN"):
            read_graphs(tmp_path / name)


def test_every_form_agrees_on_direction(tmp_path):
    network = networkx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 1)])
    networkx.write_graphml(network, tmp_path / "a.graphml")
    networkx.write_edgelist(network, tmp_path / "a.txt")
    np.save(tmp_path / "a.npy", networkx.to_numpy_array(network))
    graphs = [*read_graphs(tmp_path / "a.graphml"), *read_graphs(tmp_path / "a.npy")]
    for graph in (*graphs, *read_graphs(tmp_path / "a.txt", directed=True)):
        assert np.argwhere(graph.adjacency).tolist() == [[1, 0], [1, 3], [2, 1], [3, 2]]  # the first reads the second
    assert not read_graphs(tmp_path / "a.graphml", directed=False)[0].is_directed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 1\n1 2\n", "could be a matrix or a list"),
        ("area,projects to\na,b\nb,c\nc,a\n", "may be a header"),
        ("source,target\na,b\nc,\n", "line 3: an edge needs two nodes"),
        ("0,1,1,0\n1,0,x,0\n1,1,0,1\n0,0,1,0\n", "line 2: column 3 is 'x'"),
        ("0,1,1,0,1\n1,0,1,0,1\n", "not a square matrix"),
        (",a,b,c,d\nb,0,1,1,0\na,1,0,1,0\nc,1,1,0,1\nd,0,0,1,0\n", "different orders"),
        ("a,b\nb,c\nc d\nd,a\n", "line 3: this row has one cell"),
        ("a,b\nb,c\nd,a\na;c\n", "line 4: this row has one cell"),
        ("1 2\n2 3\n3 1\nTotal 3\n", "'Total' stands among numbered nodes"),
        ("V1,V2\nV2,V3\nv2,V4\n", "also spelled"),
        ("0,1,0,0,1\n1,0,1,0,0\n0,1,0,1,0\n0,0,1,0,1\n", "not a square matrix"),
        ("0,1,1,0\n1,0,1\n1,1,0,1\n0,0,1,0\n", "line 2: column 4 is ''"),
        (",1,,1\n1,,1,\n,1,,1\n1,,1,\n", "not a number"),
        ("0,1,2,3\n1,0,1,1\n2,1,0,1\n3,1,1,0\n", "names or weights"),
        ("graph,adjacency\n0,64xffee\n", "cut off"),
        ("", "0 nodes"),
        ("0,1,1\n1,0,1\nnan,1,0\n", "line 3: 'nan' is not a number"),
        ("0 NA\nNA 0\n", "'NA' is not a number"),
        ("nan,0,1,1,0\nnan,1,0,1,0\nnan,1,1,0,1\nnan,0,0,1,0\n", "'nan' is not a number"),
        ("0,1,1\n1,0,1\n1,x,0\n", "'x' stands among"),
        (",a,b,c\na,0,1,\nb,1,0,0\nc,,0,0\n", "line 2: a cell is empty, as for NaN"),
        ("source,target\na,b\nb,NaN\nb,c\n", "line 3: .* one is NaN"),
        ("0,1,1\n1,0\n1,1,0\n", "line 2: this row has 2 numbers, and others 3"),
        ("0,1,1\n1,0,\n1,1,0\n", "line 2: this row has 2 numbers"),
        ("0,1,1\n1,0,1\n", "not a square matrix"),
        ("0,1\n5,6\n6,7\n7,5\n", "line 1: 0,1 may be pandas' header"),
        ("0\t1\n1\t2\n2\t3\n3\t0\n", "pandas' header"),
        ("0,1,2\n1,2,0.5\n2,3,1\n3,1,1\n4,1,1\n", "pandas' header"),
        ("0,1,2\n0,1,1\n1,0,1\n1,1,0\n", "pandas' header"),
    ],
)
def test_what_cannot_be_read_for_certain_is_explained(tmp_path, text, message):
    with pytest.raises(ArchloomError, match=message):
        read(tmp_path, text)

import gzip
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from graph_models import chord
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.io import mmread, mmwrite

import marfield as mf

BANNER = "%%MatrixMarket matrix coordinate real "
PAIR = BANNER + "symmetric\n% A note\n2 2 3\n1 1 2.0\n2 1 -1.5\n2 2 4.0\n"
CHAIN = "3\n1 1 2\n3 1 2\n2 2 1 3\n"


def table(outcome):
    return pd.read_csv(io.StringIO(outcome.out))


def reported(outcome, what):
    return float(re.search(rf"{what}: (\S+)", outcome.err)[1])


@pytest.mark.parametrize(
    "text",
    [
        PAIR,
        PAIR.replace("\n", "\r\n"),
        "\ufeff\n" + PAIR.upper().rstrip(),
        PAIR.replace(" 2.0", "\t+0.2D+01 ").replace("\n2 1", "\n\n  2 1"),
        PAIR.replace("real", "integer"),
        "%%MatrixMarket matrix array real general\n2 2\n2\n-1.5\n-1.5\n+4\n",
    ],
)
def test_matrix_market_as_people_write_it(run, text):
    Path("J.mtx.gz").write_bytes(gzip.compress(text.encode()))
    Path("h.txt").write_text("1\n3\n")
    outcome = run("solve", "J.mtx.gz", "--potential", "h.txt")
    covariance = np.linalg.inv([[2, -1.5], [-1.5, 4]])
    expected = np.column_stack([[1, 2], covariance @ [1, 3], np.sqrt(covariance.diagonal())])
    assert_allclose(table(outcome)[["node", "mean", "std"]], expected)
    assert_allclose(reported(outcome, "Log-determinant"), np.log(5.75))


def test_npz_with_an_iterative_method(run, refused):
    sparse.save_npz("J.npz", sparse.csc_array(chord(0.39)))
    mmwrite("h.mtx", np.array([[1.0], [2], [3], [4]]))
    arguments = "--potential", "h.mtx", "--method", "bp"
    outcome = run(
        "solve", "J.npz", *arguments, "--option", "damping=0.1", "--radius", "-o", "out.csv"
    )
    written = pd.read_csv("out.csv")
    assert written["node"].tolist() == [0, 1, 2, 3] and "approximate (bp)" in outcome.err
    assert_allclose(written["mean"], [10.0023, 3.2787, 13.2809, 13.0804], atol=5e-5)
    assert_allclose(reported(outcome, "Walk-sum radius"), 0.9990, atol=5e-5)
    sparse.save_npz("J.npz", sparse.csr_array(chord(0.4)))
    assert "--method nested-dissection" in refused("solve", "J.npz", *arguments, "-o", "out.csv")
    assert "damping" in refused("solve", "J.npz", *arguments, "--option", "damping=much")


@pytest.mark.parametrize(("graph", "first"), [(CHAIN, 1), ("3 # nodes\n1 2\n0 2\n0 1 1 2 1 1", 0)])
def test_a_graph_with_data(run, graph, first):
    Path("map.graph").write_text(graph)
    Path("data.csv").write_text(f"node,rate,var\n{first + 2},5,2\n{first},1,0.5\n{first + 1},,\n")
    options = "--data", "data.csv", "--noise-variance", "var", "--rho", 0.9, "--weight", 2
    result = table(run("solve", "map.graph", *options))
    J = 2 * np.array([[1, -0.9, 0], [-0.9, 2, -0.9], [0, -0.9, 1]]) + np.diag([2, 0, 0.5])
    assert result["node"].tolist() == [first, first + 1, first + 2]
    assert_allclose(result["mean"], np.linalg.solve(J, [2, 0, 2.5]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BANNER + "general\n2 2 3\n1 1 2\n1 2 1\n2 2 2\n", r"asymmetric: entry \(1, 2\) is 1"),
        (PAIR.replace("-1.5", "9"), "indefinite.*node [12]"),
        (PAIR.replace("-1.5", "nan"), r"finite; entry \(1, 2\)"),
        (PAIR.replace("-1.5", "-1,5"), "line 5: .*-1,5"),
        (PAIR.replace("2 2 3", "2 2 4") + "1 2 -1.5\n", "twice"),
        (PAIR.replace("2 2 3", "2 2 4"), "Truncated"),
        (PAIR.replace("2 1 -", "3 1 -"), "Line 5"),
        (PAIR.replace("2 2 3", "2 2 99999999999"), "cut short"),
        (PAIR.replace("2 2 3", "2000000000 2000000000 3"), "only 3 entries"),
        (PAIR.replace("real", "complex"), "complex"),
        (BANNER + "general\n2 3 1\n1 1 2\n", "square"),
        (BANNER + "symmetric\n2 2 1\n2 1 2\n", "--adjacency"),
        (CHAIN, "singular.*--sum-to-zero"),
        (CHAIN.replace("3 1 2", "3 1 1"), "line 3: node 3 lists 1, but 1 does not list 3"),
        (CHAIN.replace("3 1 2", "1 1 2"), "line 3: node 1 is listed twice"),
        (CHAIN.replace("3 1 2", "3 1 7"), "line 3: node 7 is not between 1 and 3"),
        (CHAIN.replace("3\n", "999999999\n", 1), "does not list"),
        ("x,y\n1,2\n", "no known format"),
    ],
)
def test_bad_files(refused, text, message):
    Path("J.txt").write_text(text)
    assert re.search(message, refused("solve", "J.txt", "-o", "out.csv"))


def test_bad_archives(refused):
    parts = {"format": "csc", "shape": (2, 2), "data": [1.0, 1], "indptr": [0, 1, 2]}
    np.savez("stray.npz", **parts, indices=[0, 10**8])
    np.savez("pickled.npz", **parts, indices=np.array([0, None]))
    np.savez("dense.npz", np.eye(2))
    for name in "stray.npz", "pickled.npz", "dense.npz":
        assert "save_npz" in refused("solve", name)
    sparse.save_npz("vast.npz", sparse.coo_array(([1.0], ([0], [0])), shape=(10**12, 10**12)))
    assert "only 1 entries" in refused("solve", "vast.npz")


def test_bad_tables_and_outputs(refused):
    Path("J.mtx").write_text(PAIR)
    Path("h.csv").write_text("a,b\n1,2\n3,\n5,6\n")
    assert "--value" in refused("solve", "J.mtx", "--potential", "h.csv")
    assert "3 rows for 2 nodes" in refused("solve", "J.mtx", "--potential", "h.csv", "--value", "a")
    assert "line 3" in refused("solve", "J.mtx", "--potential", "h.csv", "--node", "a")
    assert "also an input" in refused("solve", "J.mtx", "--potential", "h.csv", "-o", "h.csv")
    assert "--noise-variance" in refused("solve", "J.mtx", "--data", "h.csv")
    Path("d.csv").write_text("node,v\n1,\n2,\n")
    assert "no values" in refused("solve", "J.mtx", "--data", "d.csv", "--noise-variance", 1)
    assert "has 6 nodes" in refused("solve", "J.mtx", "--shape", "2x3")


@pytest.mark.parametrize(
    ("name", "log_determinant", "trace", "first", "radius"),
    [
        ("1138_bus", 4240.821185, 488.212308, 6.8491264e-4, 0.9999959),
        ("lund_a", 2397.220804, 0.01414053431, 2.4039268e-8, 1.728835),
    ],
)
def test_reference_matrices(run, data, name, log_determinant, trace, first, radius):
    outcome = run("solve", data / f"graphs/{name}.mtx", "--radius")
    variance = table(outcome)["std"] ** 2
    assert_allclose(reported(outcome, "Log-determinant"), log_determinant, atol=1e-6)
    assert_allclose([variance.sum(), variance[0]], [trace, first], rtol=3e-8)
    assert_allclose(reported(outcome, "Walk-sum radius"), radius, atol=6e-7 if radius > 1 else 6e-8)


def test_reference_graphs(run, data):
    germany = data / "graphs/germany.adjacency"
    outcome = run("solve", germany, "--sum-to-zero")
    assert_allclose(reported(outcome, "Log-determinant"), 727.773310, atol=1e-6)
    assert_allclose((table(outcome)["std"] ** 2).sum(), 341.202740, atol=1e-6)
    rates = "--data", data / "graphs/germany_oral.csv", "--value", "SMR", "--noise-variance", 1
    assert_allclose(
        reported(run("solve", germany, *rates), "Log-determinant"), 902.476519, atol=1e-6
    )
    W = sparse.csr_array(mmread(data / "graphs/us_counties.mtx", spmatrix=False))
    counties = mf.solve(mf.GraphModel(sparse.eye_array(3111) - 0.9 * W))
    assert_allclose(
        [counties.log_determinant, counties.variance.sum()], [-360.323299, 4340.554354], atol=1e-6
    )

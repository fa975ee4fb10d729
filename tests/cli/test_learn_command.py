import io

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose

import marfield as mf

CHAIN = [("a", "b"), ("b", "c"), ("c", "d"), ("d", "e"), ("e", "f")]


@pytest.fixture
def walks(run):
    values = np.random.default_rng(0).normal(size=(400, 6)).cumsum(axis=1).round(4)
    table = pd.DataFrame(values, columns=list("abcdef"))
    table.to_csv("walks.csv", index=False)
    return table


def edges(text):
    table = pd.read_csv(io.StringIO(text))
    return sorted(zip(table["source"], table["target"], strict=True))


def test_prints_the_edges_with_the_most_fragile_first(run, walks):
    outcome = run("learn", "walks.csv")
    assert edges(outcome.out) == CHAIN and "Gaussian tree: 5 edges" in outcome.err
    expected = mf.learn.edge_exponents(mf.learn.chow_liu(walks))
    assert_allclose(pd.read_csv(io.StringIO(outcome.out))["exponent"], expected["exponent"])


@pytest.mark.parametrize(
    "method", ["chow-liu", "latent-tree", "graphical-lasso", "sparse-low-rank", "sim --gamma 0.2"]
)
def test_writes_a_model_that_fills_and_scores(run, walks, method):
    files = ["-o", "model.json", "-o", "graph.graphml", "-o", "edges.csv", "--plot", "graph.png"]
    outcome = run("learn", "walks.csv", "--method", *method.split(), *files, "--test", "walks.csv")
    model = mf.load_model("model.json")
    assert outcome.out == "" and outcome.err.count(f"{model.log_likelihood(walks):,.2f}") == 2
    assert len(nx.read_graphml("graph.graphml").edges) == len(pd.read_csv("edges.csv"))
    assert imread("graph.png").std() > 0.01

    gappy = walks[:9].mask(np.eye(9, 6, dtype=bool))
    gappy[list("fedcba")].assign(id=list("ABCDEFGHI")).to_csv("new.csv", index=False)
    run("learn", "new.csv", "--model", "model.json", "--fill", "filled.csv")
    filled, expected = pd.read_csv("filled.csv"), model.fill(gappy)
    assert_allclose(filled[list("abcdef")], expected.mean)
    assert_allclose(filled.filter(like="_std"), expected.std)
    assert list(filled["id"]) == list("ABCDEFGHI")


def test_a_table_of_words_is_discrete(run, walks, tmp_path):
    words = (walks > 0).replace({True: "Some", False: "None"})
    words.iloc[0, 1] = None
    words.to_csv("words.csv", index=False, sep=";")
    outcome = run("learn", "words.csv", "--fill", "filled.csv", "-o", "tree.nwk")
    model, filled = mf.learn.chow_liu(words), pd.read_csv("filled.csv", keep_default_na=False)
    assert "Discrete tree" in outcome.err
    assert (tmp_path / "tree.nwk").read_text() == model.to_newick() + "\n"
    assert filled["b"][0] == model.fill(words).values["b"][0]
    assert filled["b_probability"][0] < 1 == filled["b_probability"][1]


def test_row_labels_and_dropped_columns_are_no_variables(run, walks):
    walks.assign(note="text").to_csv("labelled.csv")
    assert edges(run("learn", "labelled.csv", "--drop", "note").out) == CHAIN
    assert edges(run("learn", "labelled.csv", "--columns", "a,b,c").out) == CHAIN[:2]


def test_a_matrix_gives_the_samples_graph(run, refused, walks):
    walks.cov().rename_axis("name").to_csv("covariance.csv")
    walks.cov().to_csv("bare.csv", index=False)
    lasso = "--method", "graphical-lasso", "--alpha", 0.3
    expected = edges(run("learn", "walks.csv", *lasso).out)
    assert edges(run("learn", "covariance.csv", "--matrix", *lasso).out) == expected
    assert edges(run("learn", "bare.csv", "--matrix").out) == CHAIN
    assert "Give --matrix" in refused("learn", "bare.csv")


def test_sim_reads_a_hierarchy(run, walks, tmp_path):
    (tmp_path / "groups.csv").write_text(
        "name,half\nf,late\ne,late\nd,late\na,early\nb,early\nc,early\n"
    )
    out = run(
        "learn", "walks.csv", "--method", "sim", "--hierarchy", "groups.csv", "--gamma", 0.3
    ).out
    assert {("a", "half early"), ("f", "half late"), ("half late", "root")} <= set(edges(out))


def test_names_stay_text(run, walks):
    walks.rename(columns={"a": "=1+1", "b": "<b>&"}).to_csv("odd.csv", index=False)
    run("learn", "odd.csv", "-o", "edges.csv", "-o", "graph.graphml")
    assert "'=1+1" in set(pd.read_csv("edges.csv")["source"])
    assert nx.read_graphml("graph.graphml").has_edge("=1+1", "<b>&")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("text.csv", "line 5, column 'b': 'oops' is not a number"),
        ("constant.csv", "'k' is constant"),
        ("copy.csv", "'a' and 'k' are duplicates"),
        ("walks.csv --alpha 0.1", "--alpha needs --method graphical-lasso or sparse-low-rank"),
        ("walks.csv --method graphical-lasso --alpha -1", "alpha must be"),
        ("walks.csv --method sim -o tree.nwk", "only trees"),
        ("walks.csv --method sim --groups 2.5", "whole number"),
        ("walks.csv -o model.pickle", "names no output format"),
        ("walks.csv --fill walks.csv", "also an input"),
        ("walks.csv -o a.csv --fill a.csv", "same name"),
        ("walks.csv --matrix", "not a square matrix"),
        ("walks.csv --drop z", "no column 'z'"),
        ("walks.csv --model walks.csv", "not JSON"),
        ("walks.csv -o model.json --test text.csv", "'oops'"),
    ],
)
def test_bad_input_gets_one_line(refused, walks, arguments, message):
    walks.astype(object).replace(walks["b"][3], "oops").to_csv("text.csv", index=False)
    walks.assign(k=1.5).to_csv("constant.csv", index=False)
    walks.assign(k=-walks["a"]).to_csv("copy.csv", index=False)
    assert message in refused("learn", *arguments.split())


@pytest.mark.parametrize("name", ["error-exponents", "latent-tree", "sparse-low-rank", "sim"])
def test_gallery_entries_take_a_file(run, walks, name):
    walks.assign(day="2020-01-01").to_csv("dated.csv", index=False)
    out = run("gallery", name, "--small", "--data", "dated.csv").out
    assert "no numbers: day" in out and f"{name}-graphs.png" in out and "nan" not in out

"""What every learned model must do, and the input that every learner must refuse."""

import json
import re
from functools import cache, partial

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from learn_oracle import conditional, enumerate_tree, tree_covariance
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal

import marfield as mf

NAMES = ["a", "h1", "it's", "x y", "$e^$", "größe"]
LEARNERS = {
    "chow_liu": mf.learn.chow_liu,
    "latent_tree": mf.learn.latent_tree,
    "graphical_lasso": partial(mf.learn.graphical_lasso, alpha=0.1),
    "sparse_low_rank": partial(mf.learn.sparse_low_rank, alpha=0.1, beta=0.2),
    "sim": partial(mf.learn.sim, gamma=0.1),
}
GAUSSIAN = pytest.mark.parametrize("name", LEARNERS)
EVERY = pytest.mark.parametrize("name", [*LEARNERS, "discrete"])


@cache
def table():
    rng = np.random.default_rng(0)
    P = tree_covariance([6, 6, 6, 7, 7, 7, 7, -1], [0.8, -0.7, 0.6, 0.8, 0.7, 0.7, 0.6, 0])[:6, :6]
    values = rng.multivariate_normal(np.zeros(6), P, 3000) * [1, 10, 0.1, 1, 5, 2] + np.arange(6)
    return pd.DataFrame(values, columns=NAMES, index=np.arange(3000) * 2)


@cache
def words():
    return (table() > table().mean()).replace({True: "yes", False: "no"})


@cache
def fitted(name):
    return mf.learn.latent_tree(words()) if name == "discrete" else LEARNERS[name](table())


def gappy(source):
    """Return 64 rows, one for each pattern of gaps."""
    return source[:64].mask((np.arange(64)[:, None] >> np.arange(6)) % 2 == 1)


@GAUSSIAN
def test_filling_and_scoring_match_dense_algebra(name):
    model, rows = fitted(name), gappy(table())
    P, filled, scores = model.covariance(), model.fill(rows), model.log_densities(rows)
    assert filled.mean.index.equals(rows.index) and list(filled.std) == NAMES
    for k, row in enumerate(rows.to_numpy()):
        (mean, covariance), seen = conditional(model.mean, P, row), ~np.isnan(row)
        assert_allclose(filled.mean.iloc[k], mean, atol=1e-9)
        assert_allclose(filled.std.iloc[k] ** 2, covariance.diagonal(), atol=1e-9)
        assert_array_equal(filled.mean.iloc[k][seen], row[seen])
        part = seen.any() and multivariate_normal(model.mean[seen], P[np.ix_(seen, seen)])
        assert scores[k] == pytest.approx(part.logpdf(row[seen]) if part else 0, abs=1e-9)
    assert_allclose(model.fill(rows.to_numpy()).mean, filled.mean)
    assert_allclose(model.fill(rows.to_numpy()[5]).std, filled.std.iloc[5], atol=1e-12)
    assert_allclose(model.log_densities(rows[NAMES[::-1]].assign(note="extra")), scores)


@GAUSSIAN
def test_it_is_one_of_the_package_s_own_models(name):
    model = fitted(name)
    given, noise = model.condition({"a": 2.0, "x y": 1.0}), 1e-9
    hidden = model.hidden([2.0, np.nan, np.nan, 1.0, np.nan, np.nan])
    if isinstance(model.model, mf.TreeModel):
        values = [2.0, 1.0] - model.mean[[0, 3]]
        found = mf.condition(model.model, mf.Observations(values, noise, index=[0, 3]))
        mean = found.mean + model.mean
        hidden_mean = [found.node_mean(6 + k)[0] for k in range(model.hidden_count)]
    else:
        found = mf.solve(model.model.observe([2.0, 1.0], [0, 3], noise_variance=noise))
        mean, hidden_mean = found.mean[:6], found.mean[6:]
    assert_allclose(given.mean, mean, atol=1e-5)
    assert_allclose(given.std, found.std[:6], atol=1e-4)  # The root of the noise.
    assert_allclose(hidden.mean, hidden_mean, atol=1e-5)


@GAUSSIAN
@pytest.mark.parametrize("given", [None, {"h1": 20.0}])
def test_samples_have_the_model_s_moments(name, given):
    model, row = fitted(name), pd.Series(given, NAMES, dtype=float).to_numpy()
    mean, covariance = conditional(model.mean, model.covariance(), row)
    drawn = model.sample(20_000, rng=0, given=given)
    assert list(drawn) == NAMES and drawn.equals(model.sample(20_000, rng=0, given=given))
    units = np.outer(model.scale, model.scale)
    assert_allclose((drawn.mean() - mean) / model.scale, 0, atol=0.03)  # Four standard errors.
    assert_allclose((drawn.cov() - covariance) / units, 0, atol=0.04)


def test_discrete_inference_matches_enumeration():
    model, rows = fitted("discrete"), gappy(words())
    states, chance = enumerate_tree(model.model)
    filled, scores, hidden = model.fill(rows), model.log_densities(rows), model.hidden(rows)
    assert model.hidden_count == 2 and model.categories == (("no", "yes"),) * 6
    for k, (_, row) in enumerate(rows.iterrows()):
        fits = ((states[:, :6] == (row == "yes").to_numpy()) | row.isna().to_numpy()).all(axis=1)
        second_state = chance[fits] @ states[fits] / chance[fits].sum()
        assert scores[k] == pytest.approx(np.log(chance[fits].sum()), abs=1e-10)
        assert_allclose(filled.probabilities[k, :, 1], second_state[:6], atol=1e-10)
        assert_allclose(hidden.probabilities[k, :, 1], second_state[6:], atol=1e-10)
        assert_array_equal(filled.values.iloc[k] == "yes", second_state[:6] > 0.5)
    drawn = model.sample(5000, rng=0, given={"a": "yes"})
    expected = model.condition({"a": "yes"}).probabilities[0, :, 1]
    assert_allclose((drawn == "yes").mean(), expected, atol=0.03)
    with pytest.raises(ValueError, match=r"'a' has the value 'maybe'.*no, yes"):
        model.condition({"a": "maybe"})


@EVERY
def test_graph_and_drawing_keep_the_names(name):
    model = fitted(name)
    graph = model.to_networkx()
    assert {frozenset(edge) for edge in graph.edges} == set(map(frozenset, model.edges))
    assert [node for node, hidden in graph.nodes(data="hidden") if not hidden] == NAMES
    figure = model.draw()
    figure.canvas.draw()
    assert [text.get_text() for text in figure.axes[0].texts] == NAMES
    assert len(figure.axes[0].collections[0].get_segments()) == len(model.edges)


@pytest.mark.parametrize("name", ["chow_liu", "latent_tree", "discrete"])
def test_newick_holds_the_tree_and_its_distances(name):
    model, graph, stack, children = fitted(name), nx.Graph(), [[]], []
    token = r"([(),;])|(?:'((?:[^']|'')*)'|([\w.-]+))(?::([-+.\de]+))?"
    for mark, quoted, bare, length in re.findall(token, model.to_newick()):
        if mark == "(":
            stack.append([])
        elif mark == ")":
            children = stack.pop()
        elif not mark:
            node = bare or quoted.replace("''", "'")
            graph.add_weighted_edges_from((node, child, float(d)) for child, d in children)
            stack[-1].append((node, length))
            children = []
    assert {frozenset(edge) for edge in graph.edges} == set(map(frozenset, model.edges))
    source = model.sample(40_000, rng=0)
    source = source == "yes" if name == "discrete" else source
    distance = nx.shortest_path_length(graph, "a", "it's", weight="weight")
    assert np.exp(-distance) == pytest.approx(abs(source.corr().loc["a", "it's"]), abs=0.02)


@EVERY
def test_the_model_file_gives_the_same_model(name, tmp_path):
    model, rows = fitted(name), gappy(words() if name == "discrete" else table())
    mf.save_model(model, tmp_path / "model.json")
    loaded = mf.load_model(tmp_path / "model.json")
    assert type(loaded) is type(model) and loaded.edges == model.edges
    assert_allclose(loaded.log_densities(rows), model.log_densities(rows), atol=1e-12)


@EVERY
def test_a_damaged_model_file_is_refused(name, tmp_path):
    path = tmp_path / "model.json"
    mf.save_model(fitted(name), path)
    body = json.loads(path.read_text())
    damage = [{key: "text"} for key in list(body)[3:]]
    for key, value in body.items():
        if isinstance(value, list) and value and key not in ("labels", "loadings"):
            damage += [{key: value[:-1]}, {key: [None, *value[1:]]}, {key: []}]
        elif isinstance(value, dict):
            damage += [{key: value | {"value": [-each for each in value["value"]]}}]
            damage += [{key: value | {"column": [10**12, *value["column"][1:]]}}]
    damage += [{"parent": [0] * len(body.get("parent", ""))}, {"columns": ["a"] * 6}]
    for change in damage:
        path.write_text(json.dumps(body | change))
        with pytest.raises(ValueError, match="is damaged"):
            mf.load_model(path)


@GAUSSIAN
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k": 0.1}, "'k' is constant"),
        ({"k": np.nan}, "'k' has no values"),
        ({"k": lambda t: 3 - 2 * t["a"]}, "'a' and 'k' are duplicates"),
        ({"k": lambda t: t["a"].where(t.index > 10)}, "'a' and 'k' are duplicates"),
        ({"a": lambda t: t["a"].astype(object).mask(t.index == 8, "oops")}, "'a'.*'oops' in row 8"),
        ({"a": lambda t: t["a"].mask(t.index == 8, np.inf)}, "'a' is infinite"),
        ({"k": pd.Timestamp("2020-01-01")}, "'k' holds datetime"),
    ],
)
def test_bad_columns_are_named(name, change, message):
    with pytest.raises(ValueError, match=message):
        LEARNERS[name](table()[:50].assign(**change))


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (lambda: words().assign(k="no"), {}, "'k' is constant"),
        (lambda: words().assign(k=words()["a"] == "no"), {}, "'a' and 'k' are duplicates"),
        (lambda: (words() == "yes").astype(int).assign(k=words()["a"]), {}, "'k' has the text"),
        (
            lambda: table().astype(str).replace(str(table().iloc[3, 0]), "?"),
            {},
            r"'a' has the text '\?'",
        ),
        (table, {"discrete": True}, "'a' has 3,000 categories"),
        (lambda: table().set_axis(list("abcdea"), axis=1), {}, "Two columns are named 'a'"),
        (lambda: table()[:2], {}, "at least 3 rows"),
        (lambda: table()["a"], {}, "shape"),
        (table, {"covariance": np.eye(6)}, "either samples or covariance"),
        (table, {"pseudocount": -1}, "pseudocount"),
        (lambda: None, {"covariance": [[1, 0.5], [0.4, 1]]}, "symmetric"),
        (lambda: None, {"covariance": 1.9 * np.eye(3) - 0.9}, "not positive semidefinite"),
    ],
)
def test_bad_tables_are_refused(samples, options, message):
    with pytest.raises(ValueError, match=message):
        mf.learn.chow_liu(samples(), **options)


@GAUSSIAN
def test_units_do_not_matter_and_the_input_is_spared(name):
    values = table().to_numpy()[:300] * [1e-150, 1, 1e150, 1, 1, 1] + [0, 1e6, 0, 0, 0, 0]
    before = values.copy()
    assert LEARNERS[name](values).edges == LEARNERS[name](table().to_numpy()[:300]).edges
    assert_array_equal(values, before)


@GAUSSIAN
def test_fewer_samples_than_columns_with_gaps(name):
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(15, 1)) + rng.normal(size=(15, 30))
    samples[rng.random(samples.shape) < 0.1] = np.nan
    filled = LEARNERS[name](samples).fill(samples)
    assert np.isfinite(filled.mean).all() and ((filled.std > 0) == np.isnan(samples)).all()


def test_new_samples_need_the_model_s_columns():
    model = fitted("chow_liu")
    with pytest.raises(ValueError, match="lack the column 'a'"):
        model.fill(table().drop(columns="a"))
    with pytest.raises(ValueError, match="has 6 columns; got 5"):
        model.fill(np.zeros((2, 5)))
    with pytest.raises(ValueError, match="no column 'z'"):
        model.condition({"z": 1})

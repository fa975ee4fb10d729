"""Making models, and adding data to them."""

import numpy as np
import pytest
from graph_models import grid_adjacency, grid_precision
from numpy.testing import assert_allclose
from scipy import sparse

import marfield as mf


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
def test_any_sparse_format_is_copied(layout):
    J = sparse.csr_matrix(np.array([[2, -1], [-1, 3]], dtype=np.int16)).asformat(layout)
    model = mf.GraphModel(J, [[1], [2]])
    J *= 5
    assert model.J.toarray().tolist() == [[2, -1], [-1, 3]] and model.h.tolist() == [1, 2]
    with pytest.raises(ValueError, match="read-only"):
        model.J.data[0] = 0


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix])
def test_compressed_input_is_copied_tidied_and_checked(layout):
    def given(values, indices, starts):
        arrays = np.array(values, dtype=float), np.int32(indices), np.int32(starts)
        return layout(arrays, shape=(2, 2))

    for J in (
        given([2, -1, -1, 3], [0, 1, 0, 1], [0, 2, 4]),
        given([-1, 2, 3, -1], [1, 0, 1, 0], [0, 2, 4]),
        given([1, 1, -1, -1, 3], [0, 0, 1, 0, 1], [0, 3, 5]),
    ):
        model = mf.GraphModel(J)
        J.data[:] = 0
        assert model.J.data.tolist() == [2, -1, -1, 3] and model.J.indices.tolist() == [0, 1, 0, 1]
    assert mf.GraphModel(given([2, 0, 0, 3], [0, 1, 0, 1], [0, 2, 4])).J.nnz == 2
    for J, message in (
        (given([2, -1, 1, 3], [0, 1, 0, 1], [0, 2, 4]), "asymmetric"),
        (given([2, -1, 3], [0, 1, 1], [0, 2, 3]), "asymmetric"),
        (given([2, 1], [0, 1], [0, 2, 2]), "asymmetric"),
        (given([2, np.inf], [0, 1], [0, 1, 2]), "finite"),
    ):
        with pytest.raises(ValueError, match=message):
            mf.GraphModel(J)


def test_repeats_add_up_and_rounding_is_not_asymmetry():
    entries = [1, 1, 0.1 + 0.2, 0.3, 2, 1, 0], ([0, 0, 0, 1, 1, 2, 2], [0, 0, 1, 0, 1, 2, 0])
    J = mf.GraphModel(sparse.coo_array(entries)).J
    assert J.nnz == 5 and J[0, 0] == 2 and J[0, 1] == J[1, 0] == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("J", "arguments", "message"),
    [
        ([[2, 1], [0, 2]], {}, r"asymmetric: entry \(0, 1\) is 1 but entry \(1, 0\) is 0"),
        ([[1e-20, 1e-21], [2e-21, 1e-20]], {}, "asymmetric"),
        ([[1, 0], [0, np.nan]], {}, r"finite; entry \(1, 1\)"),
        (np.eye(2), {"h": [1, np.inf]}, "h must be finite"),
        (np.eye(2), {"h": [1, 2, 3]}, r"shape \(2,\)"),
        (np.ones((2, 3)), {}, "square"),
        (np.ones((0, 0)), {}, "empty"),
        (np.ones(3), {}, "matrix"),
        (np.eye(2) * 1j, {}, "real"),
        (np.eye(6), {"shape": (2, 2)}, "4 nodes, but J has 6"),
        (np.eye(6), {"shape": (2, 3), "h": np.ones((3, 2))}, "h must have shape"),
        (np.eye(6), {"shape": (-2, -3)}, "positive"),
        (np.eye(6), {"node_sizes": 4}, "add up"),
        (np.eye(6), {"node_sizes": [6, 0]}, "positive"),
    ],
)
def test_bad_models(J, arguments, message):
    with pytest.raises(ValueError, match=message):
        mf.GraphModel(J, **arguments)


def test_every_way_to_observe_gives_one_model():
    prior, raster = mf.membrane((2, 3)), np.array([[np.nan, 4, np.nan], [np.nan, np.nan, 6]])
    noise = np.array([2.0, 3.0])
    for model in (
        prior.observe(raster, noise_variance=raster / 2),
        prior.observe(np.ma.masked_equal(np.nan_to_num(raster), 0), noise_variance=raster / 2),
        prior.observe([4, 6], [1, 5], noise_variance=noise),
        prior.observe([4, 6], ([0, 1], [1, 2]), noise_variance=noise),
        prior.observe([8, 12], 2 * np.eye(6)[[1, 5]], noise_variance=4 * noise),
        prior.observe([3, 5], [1, 1], noise_variance=4).observe(6, 5, noise_variance=3),
    ):
        assert_allclose((model.J - prior.J).toarray(), np.diag([0, 1 / 2, 0, 0, 0, 1 / 3]))
        assert_allclose(model.h, [0, 2, 0, 0, 0, 2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"values": np.ones((3, 2))}, r"shape \(2, 3\)"),
        ({"values": [1, 2], "at": [0]}, "2 values for 1"),
        ({"values": [1], "at": [-1]}, "variable -1"),
        ({"values": [1], "at": [0.5]}, "by number"),
        ({"values": [1], "at": ([2], [0])}, "indices into the grid"),
        ({"values": [np.inf], "at": [0]}, "finite"),
        ({"values": [1], "at": [0], "noise_variance": 0}, "constrain"),
        ({"values": [1], "at": np.ones((1, 5))}, "6 columns"),
    ],
)
def test_bad_observations(arguments, message):
    with pytest.raises(ValueError, match=message):
        mf.membrane((2, 3)).observe(**arguments)


def test_the_builders_penalties():
    x = np.random.default_rng(0).standard_normal((5, 4))

    def penalty(model):
        return x.ravel() @ model.J @ x.ravel()

    def squares(*axes):
        differences = x
        for axis in axes:
            differences = np.diff(differences, axis=axis)
        return (differences**2).sum()

    assert_allclose(
        penalty(mf.membrane((5, 4), 2, ridge=3)), 2 * (squares(0) + squares(1)) + 3 * squares()
    )
    seam = ((x[:, 0] - x[:, -1]) ** 2).sum()
    assert_allclose(
        penalty(mf.membrane((5, 4), periodic=(False, True))), squares(0) + squares(1) + seam
    )
    assert_allclose(
        penalty(mf.thin_plate((5, 4))), squares(0, 0) + 2 * squares(0, 1) + squares(1, 1)
    )
    assert (grid_precision(3, 0.5) != mf.car(grid_adjacency(3, 3), ridge=0.5).J).nnz == 0


def test_three_data_pin_a_thin_plate_to_their_plane():
    model = mf.thin_plate((20, 15)).observe([1, 7, 16], ([0, 3, 0], [0, 0, 5]))
    row, column = np.indices((20, 15))
    assert_allclose(model.image(mf.solve(model).mean), 1 + 2 * row + 3 * column, rtol=1e-7)


def test_an_island_in_an_intrinsic_model_keeps_a_variance_of_its_own():
    solution = mf.solve(mf.car([[0, 1, 0], [1, 0, 0], [0, 0, 0]], weight=4).sum_to_zero())
    assert_allclose(solution.variance, [1 / 16, 1 / 16, 1 / 4])
    with pytest.raises(ValueError, match="rho"):
        mf.car(np.eye(2), rho=1.5)


@pytest.mark.parametrize("builder", [mf.membrane, mf.thin_plate, mf.pyramid])
def test_a_grid_that_cannot_fit_is_refused_at_once(builder):
    with pytest.raises(MemoryError, match="needs about"):
        builder((10**6, 10**6))


@pytest.mark.parametrize(
    "call", [mf.solve, mf.walk_sum_radius, mf.low_rank_variances, mf.Reestimator]
)
def test_a_bare_matrix_is_not_a_model(call):
    with pytest.raises(TypeError, match="not ndarray"):
        call(np.eye(3))

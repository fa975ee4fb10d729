import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import marfield as mf

A, Q = np.array([[0.9, 0.4], [-0.2, 0.8]]), np.array([[1.0, 1.0], [1.0, 1.0]])
C, R = np.array([[1.0, -0.3]]), 0.5


def test_the_scalar_case():
    tree = mf.UniformTree(A=1, Q=1, C=1, R=1, children=2)
    assert_allclose(tree.information(), [[1 + np.sqrt(2)]])
    assert_allclose(tree.spectral_radius(), 1 / (2 + np.sqrt(2)))


@pytest.mark.parametrize("children", [1, 2, 4])
def test_the_limit_solves_the_scaled_riccati_equation(children):
    tree = mf.UniformTree(A=A, Q=Q, C=C, R=R, children=children)
    exact = linalg.solve_discrete_are(np.sqrt(children) * A, np.ones((2, 1)), C.T @ C / R, 1)
    assert_allclose(tree.information(), exact, rtol=1e-9)
    assert_allclose(tree.information(400), exact, rtol=1e-9)
    assert tree.is_stable and tree.spectral_radius() < children**-0.5


@pytest.mark.parametrize(("children", "depth"), [(2, 5), (3, 3), (1, 200)])
def test_it_predicts_a_tree_that_is_built(children, depth):
    size = sum(children**scale for scale in range(depth + 1))
    P = np.diag([2.0, 3.0])
    parent = (np.arange(size) - 1) // children
    model = mf.TreeModel.from_dynamics(parent, [A] * size, [P] + [Q] * (size - 1))
    data = mf.Observations(np.zeros(size), R, node=np.arange(size), C=C.repeat(size, axis=0))
    posterior, tree = (
        mf.condition(model, data),
        mf.UniformTree(A=A, Q=Q, C=C, R=R, children=children),
    )
    assert_allclose(tree.filtered_covariance(P, depth), posterior.node_covariance(0), rtol=1e-9)
    if children == 1:
        assert_allclose(tree.smoothed_covariance(), posterior.node_covariance(100), rtol=1e-9)


def test_stability_needs_decay_faster_than_the_branching():
    unseen = {"A": np.diag([0.5, 0.8]), "Q": np.eye(2), "C": [[1, 0]], "R": 1}
    assert mf.UniformTree(**unseen, children=1).is_stable
    with pytest.raises(mf.ConvergenceError, match="not detectable"):
        mf.UniformTree(**unseen, children=2).information()
    undriven = mf.UniformTree(A=0.8, Q=0, C=1, R=1, children=2)
    assert undriven.is_detectable and undriven.information(100)[0, 0] > 1e10
    with pytest.raises(mf.ConvergenceError, match="not stabilisable"):
        undriven.information()


def test_bad_input():
    with pytest.raises(np.linalg.LinAlgError, match="Q is not symmetric positive semidefinite"):
        mf.UniformTree(A=A, Q=[[1, 2], [2, 1]], C=C, R=R)
    with pytest.raises(np.linalg.LinAlgError, match="R is not"):
        mf.UniformTree(A=A, Q=Q, C=C, R=0)
    with pytest.raises(ValueError, match="shapes"):
        mf.UniformTree(A=A, Q=1, C=C, R=R)

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, stats
from skimage import data

import marfield as mf


@pytest.fixture(scope="module")
def textures():
    white = np.random.default_rng(0).standard_normal((3, 60, 60))
    examples = {
        "across": ndimage.gaussian_filter(white[0], (0.4, 0.6)),
        "down": [
            0.1 + ndimage.gaussian_filter(part, (0.6, 0.4)) for part in (white[1], white[2, :9])
        ],
    }
    return mf.Textures.learn(examples, window=6, max_state_dim=8)


def test_scores_are_dense_gaussian_densities(textures):
    patches = np.random.default_rng(1).standard_normal((4, 6, 6))
    patches[:2, 1:3] = patches[3, :, 5] = np.nan
    scores = textures.log_likelihoods(patches, 0.3)
    for column, (mean, model) in enumerate(zip(textures.means, textures.models, strict=True)):
        P = model.covariance() + 0.3 * np.eye(36)
        for row, patch in enumerate(patches.reshape(4, -1) - mean):
            seen = ~np.isnan(patch)
            exact = stats.multivariate_normal(cov=P[np.ix_(seen, seen)]).logpdf(patch[seen])
            assert_allclose(scores[row, column], exact)
    assert_allclose(textures.log_likelihoods(patches[3, :, :5], 0.3), scores[3])
    assert_allclose(textures.log_likelihoods(np.hstack(patches), 0.3), scores.sum(axis=0))
    odds = np.exp(scores) * [0.2, 0.8]
    chances = textures.probabilities(patches, 0.3, prior=[0.2, 0.8])
    assert_allclose(chances, odds / odds.sum(axis=1, keepdims=True))


def test_the_mean_log_ratio_is_the_divergence(textures):
    P0, P1 = (model.covariance() for model in textures.models)
    drawn = textures.models[0].sample(5000, rng=0)
    ratio = np.subtract(*(mf.log_likelihoods(model, drawn, 0.0) for model in textures.models))
    logs = np.linalg.slogdet(P1)[1] - np.linalg.slogdet(P0)[1]
    divergence = (np.trace(np.linalg.solve(P1, P0)) - 36 + logs) / 2
    assert abs(ratio.mean() - divergence) < 4 * ratio.std() / np.sqrt(5000)


def test_brick_grass_and_gravel_are_told_apart_on_held_out_patches():
    images = {name: getattr(data, name)() for name in ("brick", "grass", "gravel")}
    textures = mf.Textures.learn({name: image[:256] for name, image in images.items()})
    held_out = np.array([image[256:] for image in images.values()])
    patches = held_out.reshape(3, 8, 32, 16, 32).swapaxes(2, 3).reshape(3, -1, 32, 32)
    rng, truth = np.random.default_rng(0), np.array(list(images))[:, None]
    gaps = np.where(rng.random((32, 32)) < 0.5, np.nan, 0.0)
    for noise, hidden, least in ((0, 0, 0.97), (20, 0, 0.93), (20, gaps, 0.88), (80, 0, 0.75)):
        labels = textures.classify(rng.normal(patches, noise) + hidden, noise**2)
        assert np.mean(labels == truth) > least


def test_bad_input(textures):
    with pytest.raises(ValueError, match="sum to one"):
        textures.classify(np.ones((6, 6)), prior=[0.5, 0.6])
    with pytest.raises(ValueError, match="flat"):
        mf.Textures.learn({"wall": np.ones((20, 20))}, window=4)
    with pytest.raises(ValueError, match="without gaps"):
        mf.Textures.learn({"wall": np.full((20, 20), np.nan)}, window=4)

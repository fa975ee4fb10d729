from pathlib import Path

import pytest

import marfield as mf
from marfield.kriging.model import Space

STORED = Path(__file__).with_name("model_version_1.json")


def test_a_version_1_file_reads_and_writes_as_it_did(tmp_path):
    model = mf.load_model(STORED)
    assert model == mf.KrigingModel(
        covariance=mf.Matern(variance=0.5, length=(450, 200), angle=30, smoothness=1.5)
        + mf.Spherical(variance=0.1, length=874),
        noise_variance=0.04,
        trend="linear",
        power=0,
        bounds=(None, 5000),
        local_variance=True,
        space=Space(dimension=2, unit="metre", covariates=1),
    )
    mf.save_model(model, tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == STORED.read_text()


@pytest.mark.parametrize(
    "covariance",
    [
        mf.Matern(length=1 / 3, variance=1e-300),
        mf.SquaredExponential(length=(1, 2, 3)) + mf.RationalQuadratic(alpha=0.7),
        (mf.Periodic(period=365.25) + mf.DampedSinusoid(period=9)) * mf.Spherical(),
        mf.FractionalBrownian(hurst=0.3) + mf.FractionalNoise(hurst=0.8),
        mf.DifferencedNoise(hurst=0.6),
    ],
)
def test_every_family_comes_back_to_the_last_bit(tmp_path, covariance):
    model = mf.KrigingModel(covariance=covariance)
    mf.save_model(model, tmp_path / "model.json")
    assert mf.load_model(tmp_path / "model.json") == model


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "from a newer marfield"),
        ('"version": 1', '"version": "1"', "needs a version"),
        ("marfield-model", "other", "not a marfield model"),
        ('"kriging"', '"wavelet"', "kind 'wavelet'"),
        ("\n}", "", "damaged, or is not JSON"),
        ("0.04", "NaN", "NaN is not a number"),
        ("0.04", "1e999", "must be finite"),
        ("0.04", "-1", "not negative"),
        ("0.04", "true", "'noise_variance' must be a number or null"),
        ("0.04", '0.04, "noise_variance": 1', "given twice"),
        ("874.0", "0", "length must be positive"),
        ("200.0", '"200"', "each length must be a number"),
        ('"smoothness"', '"smothness"', "unknown entry 'smothness'"),
        ('"trend": "linear",', "", "lacks the entry 'trend'"),
        ('"linear"', '"cubic"', "trend must be one of"),
        ("Spherical", "Custom", "Custom is none of"),
        ("null", "6000", "lower bound must be below"),
        pytest.param("0.04", "[" * 100_000, "damaged", id="nested"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, old, new, message):
    (tmp_path / "bad.json").write_text(STORED.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        mf.load_model(tmp_path / "bad.json")


def test_code_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match="is code"):
        mf.save_model(mf.KrigingModel(covariance=lambda a, b: a @ b.T), tmp_path / "model.json")
    assert not list(tmp_path.iterdir())

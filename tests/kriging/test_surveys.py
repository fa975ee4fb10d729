"""Error bars on real tracks and floats, with a tenth of the blocks held out."""

import numpy as np
import pandas as pd
import pytest

import marfield as mf


@pytest.mark.parametrize(
    ("name", "options", "column", "degrees"),
    [
        ("jason3.csv", {}, "windspeed", 5),
        ("argo2016.csv", {}, "temp100", 5),
        ("tut_ship.xyz", {"sep": r"\s+", "names": ["lon", "lat", "height"]}, "height", 0.5),
    ],
)
def test_coverage(data, name, options, column, degrees):
    table = pd.read_csv(data / "points" / f"{name}.gz", **options)
    where, values = table[["lon", "lat"]].to_numpy(), table[column].to_numpy(float)
    _, block = np.unique(where % 360 // degrees, axis=0, return_inverse=True)
    hidden = np.random.default_rng(0).random(block.max() + 1)[block] < 0.1
    result = mf.krige(where[~hidden], values[~hidden], where[hidden], geographic=True)
    assert 0.90 <= mf.score(values[hidden], result.mean, result.predictive_std).coverage <= 0.98

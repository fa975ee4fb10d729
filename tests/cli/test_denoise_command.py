import io
import struct
import zlib

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import marfield as mf

DISC = 60 + 120.0 * (np.hypot(*np.indices((41, 58)) - 20) < 12)
NOISY = np.random.default_rng(0).normal(DISC, 10, (3, *DISC.shape)).transpose(1, 2, 0)
SIGNAL = NOISY[18:22, :, 0].ravel().round(2)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "LA", "I;16"])
def test_a_photograph_keeps_its_mode_and_transparency(run, mode):
    scale, alpha = (257 if mode == "I;16" else 1), np.arange(58)[:, None].repeat(41, 1).T
    pixels = (scale * NOISY[:, :, : 3 if "RGB" in mode else 1]).round()
    stored = np.dstack([pixels, alpha]) if "A" in mode else pixels
    Image.fromarray(stored.squeeze().astype(np.uint16 if scale > 1 else np.uint8)).save("in.png")
    assert "Noise variance" in run("denoise", "in.png", "-o", "out.png").err
    with Image.open("out.png") as image:
        assert image.mode == mode
        found = np.atleast_3d(image)
    assert np.std(found[:, 1:, 0] / scale - DISC[:, 1:]) < 6
    if "A" in mode:
        assert_array_equal(found[:, :, -1], alpha)


def test_a_photograph_is_turned_upright(run):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(NOISY.astype(np.uint8)).save("in.JPG", exif=exif, quality=100)
    run("denoise", "in.JPG", "-o", "out.jpeg", "--noise-variance", 100)
    with Image.open("out.jpeg") as image:
        assert np.std(np.asarray(image.convert("L")) - np.rot90(DISC, -1)) < 6


def test_a_stack_keeps_its_grid_and_gaps(run):
    values = NOISY.transpose(2, 0, 1).copy()
    values[0, :5, :7] = values[2] = np.nan
    axes = {"time": [0, 1, 2], "lat": 50 - np.arange(41.0) / 8, "lon": np.arange(58.0) / 8}
    xr.DataArray(values, axes, name="v", attrs={"units": "K"}).to_netcdf("in.nc")
    run("denoise", "in.nc", "-o", "out.nc")
    run("denoise", "in.nc", "-o", "out.tif")
    expected = mf.denoise(values[0])
    with xr.open_dataset("out.nc") as found, rasterio.open("out.tif") as image:
        assert_allclose(found["mean"][0], expected.mean)
        assert_allclose(found["std"][0], expected.std)
        assert_allclose(found.lat, axes["lat"])
        assert found["mean"].units == "K" and found["mean"][2].isnull().all()
        assert_allclose(image.read(1), expected.mean)


@pytest.mark.parametrize(
    ("header", "row"),
    [("time,level\n", "{0},{1}"), ("level;time\n", "{2};{0}"), ("", "{1}"), ("mean\n", "{1}")],
)
def test_a_signal_in_a_table(run, tmp_path, header, row):
    lines = [row.format(t, v, str(v).replace(".", ",")) for t, v in enumerate(SIGNAL)]
    (tmp_path / "in.csv").write_text(header + "\n".join(lines))
    found = pd.read_csv(io.StringIO(run("denoise", "in.csv").out))
    assert_allclose(found["mean"], mf.denoise(SIGNAL).mean)
    assert len(found.columns) == row.count("{") + 2


def test_refusals(refused, tmp_path):
    Image.fromarray(NOISY.astype(np.uint8)).save("in.png")
    Image.fromarray(np.uint16(DISC)).save("deep.png")
    whole = (tmp_path / "in.png").read_bytes()
    (tmp_path / "cut.png").write_bytes(whole[:2000])
    for name, fields in (("huge", (10**6, 10**6, 8)), ("colour", (58, 41, 16))):
        header = b"IHDR" + struct.pack(">IIB", *fields) + whole[25:29]
        changed = whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]
        (tmp_path / f"{name}.png").write_bytes(changed)
    (tmp_path / "wide.csv").write_text("a,b,c\n1,2,3\n")
    (tmp_path / "clock.csv").write_text("time\n1\n2\n")
    assert "--value" in refused("denoise", "clock.csv")
    assert "also an input" in refused("denoise", "in.png", "-o", "in.png")
    assert "-o FILE" in refused("denoise", "in.png")
    assert "is written as" in refused("denoise", "in.png", "-o", "out.csv")
    assert "16 bits" in refused("denoise", "deep.png", "-o", "out.jpg")
    assert "16 bits" in refused("denoise", "colour.png", "-o", "out.png")
    assert "truncated" in refused("denoise", "cut.png", "-o", "out.png")
    assert "pixels" in refused("denoise", "huge.png", "-o", "out.png")
    assert "orthogonal" in refused("denoise", "in.png", "-o", "out.png", "--wavelet", "x")
    assert "--value" in refused("denoise", "wide.csv")

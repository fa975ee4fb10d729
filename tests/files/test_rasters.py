import netCDF4
import numpy as np
import pytest
import rasterio
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.transform import Affine

from marfield.files.paths import check_writable, staged
from marfield.files.rasters import raster_paths, read_raster, write_raster

VALUES = np.array([[1.5, 2.25, np.nan], [4.0, 1 / 3, -6.0]])
ARC_SECONDS = Affine(1 / 1200, 0, -84.41375, 0, -1 / 1200, 36.7329166666)
HEADER = "ncols 3\nnrows 2\nxllcorner 10\nyllcorner 20\ncellsize 2\nNODATA_value -999.9999\n"


def geotiff(path, values, **profile):
    bands = values.reshape(-1, *values.shape[-2:])
    count, height, width = bands.shape
    profile = {"transform": ARC_SECONDS, "crs": "EPSG:4326"} | profile
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=values.dtype, **profile
    ) as image:
        image.write(bands)
    return path


def netcdf(path, stored, file_format="NETCDF4", **attrs):
    with netCDF4.Dataset(path, "w", format=file_format) as dataset:
        dataset.createDimension("x", stored.size)
        variable = dataset.createVariable("v", stored.dtype, "x")
        variable[:] = stored
        variable.setncatts(attrs)
    return path


def write(raster, path):
    write_raster(xr.Dataset({"mean": raster, "std": raster.copy(data=raster.data * 2)}), path)
    return path


@pytest.mark.parametrize("suffixes", [[".tif"], [".asc"], [".nc", ".asc", ".nc", ".tif"]])
def test_values_and_place_survive_a_chain_of_formats(tmp_path, suffixes):
    path = geotiff(tmp_path / "in.tif", VALUES)
    for step, suffix in enumerate(suffixes):
        raster = read_raster(path, "mean" if path.suffix == ".nc" else "1")
        path = write(raster, tmp_path / f"step{step}{suffix}")
    with rasterio.Env(AAIGRID_DATATYPE="Float64"), rasterio.open(path) as image:
        assert_array_equal(image.read(1, masked=True).filled(np.nan), VALUES)
        assert (image.transform.a, image.transform.e) == (1 / 1200, -1 / 1200)
        assert image.transform.almost_equals(ARC_SECONDS, precision=1e-13)
        assert image.crs.is_geographic


@given(
    values=arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=4),
        elements=st.floats(-1e12, 1e12) | st.sampled_from([np.nan, -9999.0]),
    ),
    steps=st.tuples(*[st.sampled_from([1 / 1200, 0.1, 30, -1 / 1200, -0.25])] * 2),
    corner=st.floats(-1e5, 1e5),
    suffix=st.sampled_from([".asc", ".tif", ".nc"]),
)
@settings(max_examples=40)
def test_every_cell_comes_back_where_it_was(tmp_path_factory, values, steps, corner, suffix):
    y, x = (corner + step * np.arange(size) for step, size in zip(steps, values.shape, strict=True))
    path = write(
        xr.DataArray(values, {"y": y, "x": x}), tmp_path_factory.mktemp("r") / f"r{suffix}"
    )
    back = read_raster(path, "mean" if suffix == ".nc" else "1")
    assert_array_equal(back.sel(x=x, y=y, method="nearest", tolerance=1e-9), values)


def test_gdal_places_the_netcdf_output(tmp_path):
    place = {"crs": "EPSG:28992", "transform": Affine(40, 0, 178400, 0, -40, 334000)}
    write(read_raster(geotiff(tmp_path / "in.tif", VALUES, **place)), tmp_path / "out.nc")
    with rasterio.open(f"netcdf:{tmp_path / 'out.nc'}:mean") as image:
        assert (image.crs.to_epsg(), image.transform) == (28992, place["transform"])
        assert_array_equal(image.read(1), VALUES)


@pytest.mark.parametrize("suffix", [".tif", ".asc"])
@pytest.mark.parametrize("dims", [("lat", "lon"), ("lon", "lat")])
def test_rising_float32_latitudes_land_where_they_were(tmp_path, suffix, dims):
    coords = {"lat": np.float32([50.1, 50.2]), "lon": np.float32([128.1, 128.2, 128.3])}
    raster = xr.DataArray(VALUES, coords, ("lat", "lon")).transpose(*dims)
    with rasterio.open(write(raster, tmp_path / f"out{suffix}")) as image:
        assert_allclose(image.bounds, (128.05, 50.05, 128.35, 50.25), rtol=1e-14)
        assert [cell[0] for cell in image.sample([(128.1, 50.1), (128.3, 50.2)])] == [1.5, -6]


def test_geotiff_bands_are_unpacked_each_by_its_own_scale(tmp_path):
    path = geotiff(tmp_path / "in.tif", np.int16([[[10, -1]], [[-1, 30]]]), nodata=-1)
    with rasterio.open(path, "r+") as image:
        image.scales, image.offsets = (0.5, 2), (100, 0)
        image.units, image.descriptions = ("K", "mm"), ("heat", "rain")
    assert_array_equal(read_raster(path), [[[105, np.nan]], [[np.nan, 60]]])
    assert_array_equal(read_raster(path, "RAIN"), [[np.nan, 60]])
    with rasterio.open(write(read_raster(path), tmp_path / "out.tif")) as image:
        assert image.descriptions == ("mean heat", "mean rain", "std heat", "std rain")
        assert (image.units, image.scales) == (("K", "mm") * 2, (1,) * 4)
        assert np.isnan(image.nodata)


@pytest.mark.parametrize(
    ("stored", "attrs", "expected"),
    [
        (np.int16([2, 7, -32767]), {"scale_factor": 0.5, "add_offset": 10.0}, [11, 13.5, np.nan]),
        (np.int16([2, 7]), {"scale_factor": 0.5, "valid_range": np.int16([0, 5])}, [1, np.nan]),
        (np.int16([8, 12]), {"scale_factor": 0.5, "valid_range": [0.0, 5.0]}, [4, np.nan]),
        (np.int8([-56, -1]), {"_Unsigned": "true", "valid_max": np.int8(-6)}, [200, np.nan]),
        (np.float32([-1, 3, 9.96921e36]), {"valid_min": 0}, [np.nan, 3, np.nan]),
        (np.float64([-99, 3]), {"missing_value": -99.0}, [np.nan, 3]),
    ],
)
def test_netcdf_gaps_and_packing_are_decoded(tmp_path, stored, attrs, expected):
    assert_array_equal(read_raster(netcdf(tmp_path / "in.nc", stored, **attrs)), expected)


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "1.5 2 -999.9999\n4 5 6\n",
        HEADER.upper().replace("\n", "\r\n") + "1.5\t2\r\n-999.9999 4 5 6\r\nPROJECTION\r\nNOTES",
        (HEADER + "1.5 2 -999.9999\n4 5 6\n").replace(".", ","),
        HEADER.replace("corner 10", "center 11").replace("corner 20", "center 21")
        + "1.5 2 NA\n4 5 6",
        HEADER.replace("NODATA_value -999.9999\n", "") + "1.5 2 -9999\n4 5 6\n",
    ],
)
def test_esri_grids_as_people_have_them(tmp_path, text):
    (tmp_path / "in.asc").write_bytes(text.encode())
    raster = read_raster(tmp_path / "in.asc")
    assert_array_equal(raster, [[1.5, 2, np.nan], [4, 5, 6]])
    assert (raster.x.values.tolist(), raster.y.values.tolist()) == ([11, 13, 15], [23, 21])


def test_a_word_for_nodata_leaves_the_zeros(tmp_path):
    (tmp_path / "in.asc").write_text(HEADER.replace("-999.9999", "NA") + "1 0 NA\n4 5 6\n")
    assert_array_equal(read_raster(tmp_path / "in.asc")[0], [1, 0, np.nan])


def test_an_esri_grid_has_no_grouped_digits(tmp_path):
    (tmp_path / "in.asc").write_text(HEADER + "1,125 2 3\n4 5 6\n")
    assert read_raster(tmp_path / "in.asc")[0, 0] == 1.125


def test_esri_output_keeps_a_real_minus_9999_and_takes_a_file_a_layer(tmp_path):
    stack = read_raster(geotiff(tmp_path / "in.tif", np.array([[[-9999, np.nan]], [[1.0, 2.0]]])))
    planned = raster_paths(stack, ["mean", "std"], tmp_path / "out.asc")
    write(stack, tmp_path / "out.asc")
    assert sorted(planned) == sorted(tmp_path.glob("*.asc"))
    assert_array_equal(read_raster(tmp_path / "out_1.asc"), [[-9999, np.nan]])
    assert_array_equal(read_raster(tmp_path / "out_2_std.asc"), [[2, 4]])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.asc", HEADER + "1 2 3\n4 x5 6\n", "grid row 2, column 2: 'x5' is not a number"),
        ("a.asc", HEADER + "1 2 3\n4 5\n", "has 5 cells, but its header promises 2 rows of 3"),
        ("a.asc", HEADER + "1 2 3 0\n4 5 6 0\n", "has 8 cells"),
        ("a.asc", HEADER.replace("s 3", "s 900000").replace("s 2", "s 900000") + "1", "Too large"),
        ("a.asc", HEADER + "1 2\n3 4\n5 6\n", "ncols and nrows swapped"),
        ("a.asc", HEADER.replace("10", "1O") + "1 2 3 4 5 6", "xllcorner: '1o' is not a number"),
        ("a.asc", HEADER.replace("size 2", "size -2") + "1 2 3 4 5 6", "cellsize cannot be -2"),
        ("a.asc", HEADER.replace("yllcorner", "yllcenter") + "1 2 3 4 5 6", "needs xllcorner"),
        ("a.asc", "x,y\n1,2\n", "cannot be read as an ESRI ASCII grid"),
        ("a.tif", "not an image", "cannot be read as a GeoTIFF"),
        ("a.nc", "not an array", "cannot be read as NetCDF"),
        ("a.nc", "", "is empty"),
        ("a.bmp", "x", "names no raster format"),
    ],
)
def test_unreadable_files_name_the_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        read_raster(tmp_path / name)


def test_a_netcdf_file_cut_short_is_refused(tmp_path):
    path = netcdf(tmp_path / "in.nc", np.arange(1000.0), "NETCDF3_CLASSIC")
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ValueError, match="cut short"):
        read_raster(path)


@pytest.mark.parametrize("dims", [("x",), ("y", "z")])
def test_a_small_netcdf_file_that_claims_a_huge_raster_is_refused(tmp_path, dims):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as dataset:
        for dim, size in {"x": 10**12, "y": 10**6, "z": 10**6}.items():
            dataset.createDimension(dim, size)
        dataset.createVariable("x", "f8", dims, chunksizes=[100] * len(dims))
    with pytest.raises(ValueError, match="too large for memory"):
        read_raster(tmp_path / "in.nc")


def test_a_rotated_geotiff_is_refused(tmp_path):
    with pytest.raises(ValueError, match="rotated"):
        read_raster(geotiff(tmp_path / "in.tif", VALUES, transform=Affine.rotation(30)))


def test_uneven_coordinates_do_not_fit_an_image_format(tmp_path):
    raster = xr.DataArray(VALUES, {"y": [0, 1], "x": [0, 1, 5]}, ("y", "x"))
    with pytest.raises(ValueError, match="evenly spaced"):
        raster_paths(raster, ["mean"], tmp_path / "out.tif")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "out.nc").write_text("old")
    with pytest.raises(OSError, match="full"), staged(tmp_path / "out.nc") as stand_in:
        stand_in.write_text("half")
        raise OSError("full")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("out.nc", "old")]


def test_an_input_is_not_overwritten_through_a_link(tmp_path):
    (tmp_path / "in.nc").write_text("data")
    (tmp_path / "link.nc").symlink_to(tmp_path / "in.nc")
    with pytest.raises(ValueError, match="also an input"):
        check_writable([tmp_path / "in.nc"], [tmp_path / "link.nc"])


@pytest.mark.parametrize(
    ("name", "variable", "count", "mean"),
    [
        ("oisst_19811231_2deg.nc", "sst", 11752, 12.99408),
        ("era5land_rwanda_20160101.nc", "t2m", 24 * 21 * 31, 293.64198),
        ("luxembourg_elev.tif", None, 4608, 348.336589),
    ],
)
def test_real_rasters_match_their_reference_values(data, name, variable, count, mean):
    raster = read_raster(data / "rasters" / name, variable)
    assert raster.count() == count
    assert_allclose(raster.mean(), mean, rtol=1e-6)


def test_a_real_grid_with_centres_and_unequal_sides(data, tmp_path):
    raster = read_raster(data / "rasters/kt3d_ordinary.asc")
    assert_allclose(raster[0, 0], 32.979033, atol=5e-6)
    with rasterio.open(write(raster, tmp_path / "out.asc")) as image:
        assert image.transform == Affine(50, 0, 1067250, 0, -25, 243946.5)

"""The nodes and weights of areas, against Shapely's own overlays and closed forms."""

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import marfield as mf
from marfield.kriging.areas.cells import Cells
from marfield.kriging.areas.nodes import Nodes


def blob(rng):
    """Return polygons with holes and several parts, whose rings turn either way."""
    discs = shapely.buffer(shapely.points(rng.uniform(0, 10, (9, 2))), rng.uniform(0.5, 3, 9))
    shape = shapely.union_all(discs[:6]).difference(shapely.union_all(discs[6:]).buffer(-0.4))
    return shapely.reverse(shape) if rng.random() < 0.5 else shape


def track(rng):
    return shapely.LineString(rng.uniform(0, 10, (6, 2)))


def on_cells(areas, x, y):
    cells = Cells.of(mf.Grid((x, y)))
    nodes = areas.supports(False).on_cells(cells)
    index = cells.holding(nodes.points)[0]
    return nodes.matrix(index[:, 0] * y.size + index[:, 1], x.size * y.size).toarray()


def cell_boxes(x, y):
    ex, ey = (
        np.r_[1.5 * a[0] - a[1] / 2, (a[1:] + a[:-1]) / 2, 1.5 * a[-1] - a[-2] / 2] for a in (x, y)
    )
    return shapely.box(ex[:-1, None], ey[:-1], ex[1:, None], ey[1:]).ravel()


@settings(max_examples=12)
@given(seed=st.integers(0, 2**32 - 1), even=st.booleans())
def test_weights_on_cells_are_the_overlaps(seed, even):
    rng = np.random.default_rng(seed)
    x, y = np.linspace(-4, 14, 23), np.linspace(-4, 14, 17)
    if not even:
        x, y = x + 0.3 * np.sin(x), y + 0.02 * y**2
    shapes = np.array([blob(rng), track(rng), shapely.box(1.3, 2, 7, 4.1), blob(rng)])
    pieces = shapely.intersection(shapes[:, None], cell_boxes(x, y))
    measure = np.where([[1], [0], [1], [1]], shapely.area(pieces), shapely.length(pieces))
    expected = measure / measure.sum(axis=1, keepdims=True)
    # Vertices that all but lie on a cell's edge are moved onto it.
    assert_allclose(on_cells(mf.Shapes(shapes), x, y), expected, atol=5e-4)
    assert_allclose(
        on_cells(mf.Blocks([[4.15, 3.05]], [5.7, 2.1]), x, y)[0], expected[2], atol=1e-4
    )


def test_edges_along_cells_give_equal_weights():
    x = y = np.arange(8.0)
    frame = shapely.box(0.5, 0.5, 6.5, 5.5).difference(shapely.box(2.5, 1.5, 4.5, 3.5))
    weights = on_cells(mf.Shapes(frame), x, y)[0]
    inside = shapely.contains(frame, shapely.centroid(cell_boxes(x, y)))
    assert_allclose(weights, inside / 26, atol=1e-14)


@settings(max_examples=12)
@given(seed=st.integers(0, 2**32 - 1), offset=st.sampled_from([0.0, -5.0, 4e6]))
def test_quadrature_keeps_the_centroid(seed, offset):
    rng = np.random.default_rng(seed)
    dots = shapely.MultiPoint(rng.uniform(0, 10, (3, 2)))
    mixed = shapely.GeometryCollection([track(rng), blob(rng), dots])
    shapes = [blob(rng), track(rng), dots, mixed, dots.geoms[0]]
    shapes = shapely.transform(shapes, lambda points: points + offset)
    nodes = mf.Shapes(shapes).supports(False).quadrature(np.full((5, 2), 8.0))
    assert_allclose(nodes.apply(np.ones(len(nodes.points))), 1.0)
    centroids = shapely.get_coordinates(shapely.centroid(shapes))
    assert_allclose(nodes.centres(), centroids, atol=1e-6, rtol=0)


@pytest.mark.parametrize("divisions", [2, 3, 4, 11])
def test_blocks_integrate_cubics_exactly(divisions):
    blocks = mf.Blocks([[1.0, 2.0, 0.5], [0.0, 1.0, 3.0]], [[2.0, 1.0, 1.0], [4.0, 2.0, 0.0]])
    nodes = blocks.supports(False).quadrature(np.full((2, 3), float(divisions)))
    x, y, z = nodes.points.T
    assert_allclose(nodes.apply(x**2 * y * z**3), [4 / 3 * 2 / 4, 4 / 3 * 27])


@pytest.mark.parametrize(
    "areas", [mf.Blocks([[20, 45]], [20, 70]), mf.Shapes(shapely.box(10, 10, 30, 80))]
)
def test_averages_on_the_sphere_go_by_area(areas):
    supports, sines = areas.supports(True), np.sin(np.radians([10, 80]))
    cells = Cells.of(mf.Grid((np.arange(0.5, 40), np.arange(0.5, 90)), geographic=True))
    for nodes in (supports.quadrature(np.full((1, 2), 32.0)), supports.on_cells(cells)):
        assert_allclose(
            nodes.apply(np.sin(np.radians(nodes.points[:, 1]))), sines.mean(), rtol=1e-4
        )


def test_lines_on_the_sphere_go_by_length():
    # At latitude 60, twenty degrees east are as long as ten north.
    corner = mf.Shapes(shapely.LineString([(0, 60), (20, 60), (20, 70)])).supports(True)
    assert_allclose(corner.quadrature(np.full((1, 2), 8.0)).centres(), [[15, 62.5]])


def test_parts_across_the_antimeridian_stay_together():
    split = shapely.MultiPolygon([shapely.box(170, 0, 180, 10), shapely.box(-180, 0, -170, 10)])
    low, high = mf.Shapes(split).supports(True).bounds()
    assert_allclose([low[0], high[0]], [[170, 0], [190, 10]])


def test_thinning_keeps_sums_and_moments():
    rng = np.random.default_rng(0)
    counts = np.array([500, 3, 900])
    weights = np.r_[rng.random(503), rng.normal(size=900)]
    nodes = Nodes(rng.normal(size=(1403, 2)) * [3, 1], weights, counts)
    thin = nodes.thinned(4)
    assert thin.counts.tolist() == [16, 3, 32]
    for power in range(3):
        assert_allclose(*(n.apply(n.points[:, 0] ** power) for n in (thin, nodes)), atol=1e-8)


@pytest.mark.parametrize(
    ("geometry", "cause"),
    [
        (shapely.Polygon(), "Row 1 of the shapes: its geometry is empty"),
        (None, "no geometry"),
        (shapely.Polygon([(0, 0), (1, 1), (2, 2)]), "empty: it has no area"),
        (shapely.LineString([(1, 1), (1, 1)]), "no length"),
        (shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 1)]), "not valid: Self-intersection"),
        (shapely.LineString([(0, 0), (1, np.inf)]), "infinite"),
        ({"type": "Polygon", "coordinates": [[1, 2]]}, "not a geometry"),
        ("POINT (1 2)", "not a geometry"),
    ],
)
def test_bad_shapes_are_refused(geometry, cause):
    with pytest.raises(ValueError, match=cause):
        mf.Shapes([shapely.box(0, 0, 1, 1), geometry])


def test_a_ring_that_touches_itself_is_mended():
    ring = [(0, 0), (4, 0), (4, 4), (2, 4), (3, 2), (1, 2), (2, 4), (0, 4)]
    assert mf.Shapes(shapely.Polygon(ring)).geometries[0].area == 14


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: mf.Blocks([[0, 0]]), "need a size"),
        (lambda: mf.Blocks([[0, 0]], 0), "must be positive"),
        (lambda: mf.Blocks([[0, 0]], [1, -1]), "must be positive"),
        (lambda: mf.Blocks([[0, 0]], [1, 2, 3]), "one for each axis"),
        (lambda: mf.Blocks([[0, np.nan]], 1), "finite"),
        (lambda: mf.Blocks(mf.Grid.of_shape((1, 5))), "size of its cells"),
        (lambda: mf.Functionals([0, 1], [1, 2, 3]), "a column for each"),
        (lambda: mf.Functionals([0, 1], [[1, 1], [0, 0]]), "Row 1 .* zero"),
        (lambda: mf.Functionals([0, 1], [1, np.nan]), "finite"),
        (lambda: mf.Shapes([]), "no shapes"),
    ],
)
def test_bad_areas_are_refused(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()

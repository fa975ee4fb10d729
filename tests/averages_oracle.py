"""Dense kriging of weighted sums, and weights for areas, written apart from the product."""

import numpy as np
import shapely
from oracle import Exact, krige
from scipy import sparse


def krige_sums(kernel, points, data, values, wanted, noise, basis=None, biases=None):
    """Krige `wanted @ f` from `data @ f + biases @ b`, where f is the field at the points.

    `basis` is the trend at the points, by default a constant.
    """
    weights = sparse.vstack([sparse.csr_array(data), sparse.csr_array(wanted)]).tocsr()
    count = data.shape[0]
    blocks = np.array_split(np.arange(len(points)), len(points) // 1000 + 1)
    half = np.hstack([weights @ kernel(points, points[block]) for block in blocks])
    matrix = weights @ half.T
    trend = weights @ (np.ones((len(points), 1)) if basis is None else basis)
    if biases is not None:
        trend = np.hstack([trend, np.pad(biases, [(0, wanted.shape[0]), (0, 0)])])
    rows = np.arange(len(matrix))
    exact = krige(
        lambda a, b: matrix[np.ix_(a, b)],
        *(rows[:count], values, rows[count:], noise, trend[:count], trend[count:]),
    )
    return Exact(*exact[:4], np.sqrt(kernel(points[:1], points[:1]).item()))


def block_means(shape, factor):
    """Return the weights of blocks of cells. Those at the far borders may be cut short."""
    rows, columns = (np.arange(size) // factor for size in shape)
    block = (rows[:, None] * (columns[-1] + 1) + columns).ravel()
    return sparse.csr_array((1 / np.bincount(block)[block], (block, np.arange(block.size))))


def overlaps(shapes, centres, step):
    """Return the share of each polygon or line in square cells."""
    low, high = centres - step / 2, centres + step / 2
    pieces = shapely.intersection(np.reshape(shapes, (-1, 1)), shapely.box(*low.T, *high.T))
    is_line = shapely.get_dimensions(shapes)[:, None] == 1
    measure = np.where(is_line, shapely.length(pieces), shapely.area(pieces))
    return measure / measure.sum(axis=1, keepdims=True)


def fine_rule(shapes, divisions):
    """Return points, and a row of weights for each polygon or line, that cut it up finely."""
    points, weights = [], []
    for shape in shapes:
        if shape.area == 0:
            along = (np.arange(10 * divisions) + 0.5) / (10 * divisions)
            pieces = shapely.line_interpolate_point(shape, along, normalized=True)
            measure = np.ones(along.size)
        else:
            x, y = np.linspace(shape.bounds[:2], shape.bounds[2:], divisions + 1).T
            pieces = shapely.box(x[:-1, None], y[:-1], x[1:, None], y[1:]).ravel() & shape
            pieces = pieces[shapely.area(pieces) > 0]
            measure = shapely.area(pieces)
        points.append(shapely.get_coordinates(shapely.centroid(pieces)))
        weights.append(sparse.coo_array(measure[None] / measure.sum()))
    return np.vstack(points), sparse.block_diag(weights, format="csr")


def districts(count, side, seed=0):
    """Return polygons that tile a square."""
    seeds = shapely.MultiPoint(np.random.default_rng(seed).uniform(0, side, (count, 2)))
    square = shapely.box(0, 0, side, side)
    return shapely.get_parts(shapely.voronoi_polygons(seeds, extend_to=square)) & square

"""Low-rank variance estimation (Malioutov, Johnson, Choi and Willsky 2008).

With ``E[B B'] = I``, the row sums of ``B * solve(B)`` estimate the variances without bias.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from marfield._core.arrays import Floats, Ints, offsets, read_only
from marfield._core.jit import kernel
from marfield.graph.model import GraphModel
from marfield.graph.pattern import Rows
from marfield.solvers.graph.iteration import check_choice
from marfield.tree.model import whole_number

Probes = Callable[[np.random.Generator], Iterator[Floats]]  # Batches of columns of B.

_BATCH_ENTRIES = 2**24
_MOST_IN_BATCH = 16
_GOOD_ENOUGH = 0.05
ONE_COLOUR_EACH = 512  # Up to this many variables, the default is exact.


@dataclass(frozen=True, eq=False)
class LowRankVariances:
    """Estimated variances.

    Attributes
    ----------
    variance : array, shape (n,)
        Unbiased, and so negative where the error is very large.
    std : array, shape (n,)
        From `variance`, raised where needed to its lower bound ``1 / J_ii``.
    error : array, shape (n,), or None
        The standard error of `variance`, from the spread of the repeats. None after one.
    solves : int
    probes : str
        ``"colouring"``, ``"wavelets"``, or ``"exact"`` for one colour per variable.
    """

    variance: Floats
    std: Floats
    error: Floats | None
    solves: int
    probes: str

    @property
    def relative_error(self) -> float | None:
        """The estimated RMS relative error of `variance`."""
        if self.error is None:
            return None
        # Errors in the divisor would dominate, so it is made no smaller than the error itself.
        size = np.maximum(self.std**2, self.error)
        return float(np.sqrt(np.mean((self.error / size) ** 2)))


def estimate_variances(
    model: GraphModel,
    solve: Callable[[Floats], Floats],
    rng: np.random.Generator,
    *,
    probes: str = "auto",
    spacing: int | None = None,
    colours: int | None = None,
    levels: int | None = None,
    wavelet: str = "db2",
    repeats: int = 2,
) -> LowRankVariances:
    """See `marfield.low_rank_variances`."""
    check_choice("probes", probes, ("auto", "colouring", "wavelets"))
    whole_number("repeats", repeats)
    if model.shape is None and (probes == "wavelets" or spacing is not None):
        raise ValueError("Wavelets and spacing need a model with a shape. Give colours instead.")
    if colours is not None and (probes == "wavelets" or spacing is not None):
        raise ValueError("colours is for colouring by distance in the graph. A grid takes spacing.")
    diagonal = model.J.diagonal()

    def estimate(kind: str, batches: Probes, weight: Floats) -> LowRankVariances:
        totals, solves = np.zeros((1 if kind == "exact" else repeats, model.size)), 0
        for total in totals:
            for batch in batches(rng):
                total += np.einsum("ij,ij->i", solve(batch * weight[:, None]), batch) / weight
                solves += batch.shape[1]
        variance, error = totals.mean(axis=0), None
        if len(totals) > 1 or kind == "exact":
            spread = (totals * diagonal).std(axis=0) / diagonal
            error = read_only(spread / math.sqrt(max(len(totals) - 1, 1)))
        std = np.sqrt(np.maximum(variance, 1 / diagonal))
        return LowRankVariances(read_only(variance), read_only(std), error, solves, kind)

    def by_wavelets() -> LowRankVariances:
        step = whole_number("spacing", 4 if spacing is None else spacing)
        depth = None if levels is None else whole_number("levels", levels, least=0)
        # Scaling would spoil the smoothness on which wavelets rely.
        return estimate("wavelets", _on_grids(model, step, depth, wavelet), np.ones(model.size))

    if probes == "wavelets":
        return by_wavelets()
    if colours is None and spacing is None and model.size <= ONE_COLOUR_EACH:
        colours = model.size
    if model.shape is None or colours is not None:
        count = whole_number("colours", 64 if colours is None else colours)
        kind = "exact" if count >= model.size else "colouring"
        return estimate(kind, _by_distance(model, count), np.sqrt(diagonal))
    usual = round(64 ** (1 / max(sum(side > 1 for side in model.shape), 1)))
    step = whole_number("spacing", usual if spacing is None else spacing)
    kind = "exact" if step >= max(model.shape) else "colouring"
    coloured = estimate(kind, _on_grids(model, step, 0, wavelet), np.sqrt(diagonal))
    if probes == "colouring" or (coloured.relative_error or 0) < _GOOD_ENOUGH:
        return coloured
    spliced = by_wavelets()
    better = min(coloured, spliced, key=lambda each: each.relative_error or 0)
    return replace(better, solves=coloured.solves + spliced.solves)


def _batch_size(model: GraphModel) -> int:
    return min(max(_BATCH_ENTRIES // model.size, 1), _MOST_IN_BATCH)


def _signs(colour: Ints, batch: int, rng: np.random.Generator) -> Iterator[Floats]:
    """Yield columns that hold random signs on one colour each."""
    count = int(colour.max()) + 1
    for first in range(0, count, batch):
        members = np.flatnonzero((colour >= first) & (colour < first + batch))
        columns = np.zeros((colour.size, min(batch, count - first)))
        columns[members, colour[members] - first] = 2.0 * rng.integers(2, size=members.size) - 1
        yield columns


def _by_distance(model: GraphModel, count: int) -> Probes:
    colour = np.arange(model.size)
    if count < model.size:
        colour[:] = -1
        seen, queue = np.full(model.size, -1), np.empty(min(32 * count, model.size), dtype=np.int64)
        _colour_far_apart(Rows.of(model.J), colour, np.full(count, -1), seen, queue)
        colour = np.unique(colour, return_inverse=True)[1]
    return lambda rng: _signs(colour, _batch_size(model), rng)


def _on_grids(model: GraphModel, spacing: int, levels: int | None, wavelet: str) -> Probes:
    """Probe each scale of a pyramid, and each place within the nodes, separately."""
    from marfield.priors.wavelet import orthogonal_wavelet

    orthogonal_wavelet(wavelet)
    ends, sizes = offsets([math.prod(shape) for shape in model.scales]), np.diff(model.node_start)

    def batches(rng: np.random.Generator) -> Iterator[Floats]:
        for (shape, start), place in itertools.product(
            zip(model.scales, ends[:-1], strict=True), range(sizes.max())
        ):
            nodes = start + np.flatnonzero(sizes[start : start + math.prod(shape)] > place)
            sides = tuple(side for side in shape if side > 1) or (1,)
            for images in _spliced(sides, spacing, levels, wavelet, _batch_size(model), rng):
                if nodes.size == model.size:
                    yield images
                else:
                    columns = np.zeros((model.size, images.shape[1]))
                    columns[model.node_start[nodes] + place] = images[nodes - start]
                    yield columns

    return batches


def _spliced(
    shape: tuple[int, ...],
    spacing: int,
    levels: int | None,
    wavelet: str,
    batch: int,
    rng: np.random.Generator,
) -> Iterator[Floats]:
    """Colour each subband of a periodic transform. With no levels this is plain colouring.

    The grid is padded to whole coefficients. Cropping rows of B keeps ``E[B B'] = I``.
    """
    import pywt

    useful = (min(shape) - 1).bit_length()
    depth = min(max(useful - (spacing - 1).bit_length(), 0) if levels is None else levels, useful)
    coarse, axes = "a" * len(shape), range(1, len(shape) + 1)
    details = ["".join(letters) for letters in itertools.product("ad", repeat=len(shape))][1:]
    for level, band in [(depth, coarse), *itertools.product(range(1, depth + 1), details)]:
        sides = [-(-side >> depth) << (depth - level) for side in shape]
        periods = [min(side, spacing) for side in sides]
        colour = np.ravel_multi_index(tuple(np.indices(sides)), periods, mode="wrap").ravel()
        for columns in _signs(colour, batch, rng):
            images: Any = columns.T.reshape(-1, *sides)
            for key in [band, *[coarse] * (level - 1)][:level]:
                images = pywt.idwtn({key: images}, wavelet, "periodization", axes)
            cropped = images[(slice(None), *map(slice, shape))]
            yield np.ascontiguousarray(np.moveaxis(cropped, 0, -1)).reshape(-1, len(images))


@kernel
def _colour_far_apart(rows: Rows, colour: Ints, met: Ints, seen: Ints, queue: Ints) -> None:
    """Give each node the colour that a search outwards from it meets last, or not at all."""
    for node in range(colour.size):
        queue[0], seen[node] = node, node
        head, tail, unmet = 0, 1, met.size
        while head < tail and unmet > 1:
            entry, end = int(rows.start[queue[head]]), int(rows.start[queue[head] + 1])
            head += 1
            while entry < end and unmet > 1 and tail < queue.size:
                other = rows.column[entry]
                entry += 1
                if seen[other] != node:
                    seen[other], queue[tail] = node, other
                    tail += 1
                    if colour[other] >= 0 and met[colour[other]] != node:
                        met[colour[other]] = node
                        unmet -= 1
        choice = node % met.size
        while met[choice] == node:
            choice = (choice + 1) % met.size
        colour[node] = choice

"""Steady groundwater flow, and how its heads and travel times depend on the conductivity."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage, sparse
from scipy.sparse.linalg import splu

from marfield._core.arrays import Floats, Ints, finite, read_only
from marfield.covariance.base import positive
from marfield.estimators.streamline import track
from marfield.priors.builder import as_raster
from marfield.tree.model import checked_indices

_MOST_LOG_CONDUCTIVITY = 100.0


class Aquifer:
    """A confined aquifer of unit thickness on square cells, where ``div(e^f grad u) = -source``.

    f is the natural log of conductivity and u the head. A face between two cells conducts the
    geometric mean of theirs. No water crosses the grid's edge, except at cells of fixed head.

    Parameters
    ----------
    fixed_head : (rows, columns) floats
        The head where it is held, and NaN elsewhere.
    spacing : float
        The side of a cell.
    porosity : float
    source : float or (rows, columns) floats
        The volume added to each cell per unit time; negative where it is pumped.
    active : (rows, columns) bools, optional
        False outside the aquifer.
    """

    def __init__(
        self,
        fixed_head: ArrayLike,
        *,
        spacing: float = 1.0,
        porosity: float = 0.3,
        source: ArrayLike = 0.0,
        active: ArrayLike | None = None,
    ) -> None:
        head = as_raster(fixed_head, "fixed_head")
        if head.ndim != 2:
            raise ValueError(f"fixed_head must have shape (rows, columns); got {head.shape}.")
        self.shape = head.shape
        self.source = self.on_cells(source, "source")
        self.active = read_only(self.on_cells(1 if active is None else active, "active") != 0)
        self.fixed_head = read_only(np.where(self.active, head, np.nan))
        self.fixed = read_only(~np.isnan(self.fixed_head))
        self.pore_volume = positive("spacing", spacing) ** 2 * positive("porosity", porosity)
        if porosity > 1:
            raise ValueError(f"porosity is a share of the volume, at most 1; got {porosity}.")
        pieces, _ = ndimage.label(self.active)
        afloat = self.active & ~np.isin(pieces, pieces[self.fixed])
        if afloat.any():
            raise ValueError(
                f"No fixed head is connected to cell {np.argwhere(afloat)[0].tolist()}, "
                "so its head has no level."
            )
        self.free = np.flatnonzero(self.active & ~self.fixed)
        if not self.free.size:
            raise ValueError("Every cell has a fixed head. Mark the others with NaN.")

        # Each open face lies between the cells `low` and `high`, across `axis`.
        both = np.zeros((2, *self.shape), dtype=np.bool_)
        both[0, 1:] = self.active[1:] & self.active[:-1]
        both[1, :, 1:] = self.active[:, 1:] & self.active[:, :-1]
        self.faces = np.nonzero(both)
        axis, row, column = self.faces
        high = row * self.shape[1] + column
        ends = np.column_stack([high - np.where(axis == 0, self.shape[1], 1), high])
        entries = np.tile([1.0, -1.0], high.size), ends.ravel(), 2 * np.arange(high.size + 1)
        self.drop = sparse.csr_array(entries, (high.size, head.size))

    def flow(self, log_conductivity: ArrayLike) -> SteadyFlow:
        """Solve for the heads, given f as a number or on the cells."""
        return SteadyFlow(self, self.on_cells(log_conductivity, "log_conductivity"))

    def on_cells(self, values: ArrayLike, name: str) -> Floats:
        array = finite(values, name)
        if array.shape not in ((), self.shape):
            raise ValueError(f"{name} has shape {array.shape}; the aquifer has {self.shape}.")
        return np.broadcast_to(array, self.shape)


@dataclass(frozen=True, eq=False)
class Streamline:
    time: float
    path: Floats  # (n, 2): where it crosses faces, as (row, column) with cell centres whole.
    sensitivity: Floats  # The derivative of `time` by each cell's log conductivity.


class SteadyFlow:
    """The flow through an `Aquifer` for one field of log conductivity."""

    def __init__(self, aquifer: Aquifer, log_conductivity: Floats) -> None:
        if np.abs(log_conductivity).max() > _MOST_LOG_CONDUCTIVITY:
            raise ValueError("log_conductivity is beyond 100 in size. Is it a logarithm?")
        self._aquifer, self._touching = aquifer, abs(aquifer.drop) / 2
        self._conductance = np.exp(self._touching @ log_conductivity.ravel())
        inner = aquifer.drop[:, aquifer.free]
        self._solve = splu(
            (inner.T @ sparse.diags_array(self._conductance) @ inner).tocsc(),
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=0.0,
            options={"SymmetricMode": True},
        ).solve
        # Heads are taken from a level of their own, so that small drops keep their digits.
        level = np.nanmin(aquifer.fixed_head)
        head = np.nan_to_num(aquifer.fixed_head - level).ravel()
        inflow = -inner.T @ (self._conductance * (aquifer.drop @ head))
        head[aquifer.free] = self._solve(aquifer.source.ravel()[aquifer.free] + inflow)
        self._flux = self._conductance * (aquifer.drop @ head)
        self.head = read_only(np.where(aquifer.active, head.reshape(aquifer.shape) + level, np.nan))

    def head_sensitivity(self, cells: ArrayLike) -> Floats:
        """Return the derivative of the head at m cells, numbered in C order, with shape (m, N)."""
        index = checked_indices(cells, self.head.size, "cells")
        unit = np.zeros((self.head.size, index.size))
        unit[index, np.arange(index.size)] = 1.0
        return self._adjoint(unit, 0.0).T

    def streamline(self, start: tuple[int, int]) -> Streamline:
        """Follow water from the middle of a cell until it enters a fixed-head or pumped cell."""
        aquifer = self._aquifer
        end, place = aquifer.fixed | (aquifer.source < 0), np.asarray(start)
        inside = place.shape == (2,) and place.dtype.kind in "iu"
        if not inside or (place < 0).any() or (place >= aquifer.shape).any():
            raise ValueError(f"A particle starts at a (row, column) of the grid; got {start!r}.")
        if end[tuple(place)] or not aquifer.active[tuple(place)]:
            raise ValueError(f"Cell {start} is inactive, pumped or of fixed head. Start beside it.")
        velocity, gradient = np.zeros((2, 2, aquifer.shape[0] + 1, aquifer.shape[1] + 1))
        velocity[aquifer.faces] = self._flux / aquifer.pore_volume
        # The head falls from cell to cell, so none is entered twice.
        cells: Ints = np.empty((end.size + 1, 3), dtype=np.int64)
        steps, cells[0, :2] = np.empty(cells.shape), place
        count = track(velocity, end, cells, steps, gradient)
        if count < 0:
            raise ValueError(f"The water comes to rest in cell {cells[-count - 1, :2].tolist()}.")
        by_flux = gradient[aquifer.faces][:, None] / aquifer.pore_volume
        by_head = aquifer.drop.T @ (self._conductance[:, None] * by_flux)
        return Streamline(
            float(steps[:count, 2].sum()),
            cells[: count + 1, :2] + steps[: count + 1, :2] - 0.5,
            self._adjoint(by_head, by_flux).reshape(aquifer.shape),
        )

    def _adjoint(self, by_head: Floats, by_flux: Floats | float) -> Floats:
        """Return derivatives by log conductivity, given those by the heads and by the fluxes."""
        free, adjoint = self._aquifer.free, np.zeros_like(by_head)
        adjoint[free] = self._solve(by_head[free])
        by_face = (by_flux - self._aquifer.drop @ adjoint) * self._flux[:, None]
        return np.asarray(self._touching.T @ by_face)

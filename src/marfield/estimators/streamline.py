"""Pollock's particle tracking through a grid of face velocities, and its adjoint.

Velocities are in cells per unit time. ``velocity[axis, i, j]`` belongs to the face of cell (i, j)
that lies towards lower indices, and within a cell each component varies linearly.
"""

import math

import numpy as np

from marfield._core.arrays import Bools, Floats, Ints
from marfield._core.jit import helper, kernel


@helper
def _faces(velocity: Floats, axis: int, i: int, j: int) -> tuple[float, float]:
    return velocity[axis, i, j], velocity[axis, i + 1 - axis, j + axis]


@helper
def _growth(z: float) -> tuple[float, float]:
    """Return ``(e^z - 1) / z`` and its derivative."""
    if abs(z) < 1e-4:
        return 1 + z / 2 + z * z / 6, 0.5 + z / 3 + z * z / 8
    ratio = math.expm1(min(z, 300.0)) / z
    return ratio, (1 + (z - 1) * ratio) / z


@kernel
def track(velocity: Floats, end: Bools, cells: Ints, steps: Floats, gradient: Floats) -> int:
    """Follow a particle from the middle of ``cells[0]`` until it enters an `end` cell.

    Each cell on its way gets a row of `cells` (i, j, the axis of exit) and of `steps` (the place of
    entry, and the time spent). `gradient` gains the travel time's derivative by each velocity.
    Return the number of cells crossed, or minus one more than that if the particle comes to rest.
    """
    count, steps[0, 0], steps[0, 1] = 0, 0.5, 0.5
    while not end[cells[count, 0], cells[count, 1]]:
        i, j = cells[count, 0], cells[count, 1]
        time, way, sense = np.inf, -1, 0
        for axis in range(2):
            low, high = _faces(velocity, axis, i, j)
            speed = low + (high - low) * steps[count, axis]
            leaving = high if speed > 0 else low
            if speed * leaving > 0:
                distance, change = (speed > 0) - steps[count, axis], leaving / speed - 1
                bend = math.log(leaving / speed) / change if abs(change) > 1e-8 else 1 - change / 2
                if distance / speed * bend < time:
                    time, way, sense = distance / speed * bend, axis, 1 if speed > 0 else -1
        if way < 0 or count + 1 == len(cells):
            return -count - 1
        cells[count, 2], steps[count, 2] = way, time
        low, high = _faces(velocity, 1 - way, i, j)
        place = steps[count, 1 - way]
        place += (low + (high - low) * place) * time * _growth((high - low) * time)[0]
        count += 1
        steps[count, way], steps[count, 1 - way] = sense < 0, min(max(place, 0.0), 1.0)
        cells[count, 0], cells[count, 1] = i + sense * (1 - way), j + sense * way

    by_row = by_column = 0.0  # The derivatives of the time still to come, by the place of entry.
    for index in range(count - 1, -1, -1):
        i, j, way, time = cells[index, 0], cells[index, 1], cells[index, 2], steps[index, 2]
        sideways = by_column if way == 0 else by_row
        low, high = _faces(velocity, 1 - way, i, j)
        drift = low + (high - low) * steps[index + 1, 1 - way]
        low, high = _faces(velocity, way, i, j)
        onwards = -(1 + sideways * drift) / (high if steps[index + 1, way] == 0 else low)
        for axis in range(2):
            low, high = _faces(velocity, axis, i, j)
            place, weight = steps[index, axis], onwards if axis == way else sideways
            ratio, derivative = _growth((high - low) * time)
            by_slope = place * time * ratio + (low + (high - low) * place) * time**2 * derivative
            gradient[axis, i, j] += weight * (time * ratio - by_slope)
            gradient[axis, i + 1 - axis, j + axis] += weight * by_slope
            weight *= 1 + (high - low) * time * ratio
            by_row, by_column = (weight, by_column) if axis == 0 else (by_row, weight)
    return count

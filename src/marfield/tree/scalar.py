"""The factor of a model whose every state is one number, where BLAS calls would be all overhead."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from marfield._core.arrays import Floats, Ints
from marfield._core.jit import kernel
from marfield.tree.factor import Dynamics, Factor, factorize
from marfield.tree.layout import Blocks


@dataclass(frozen=True, eq=False)
class ScalarFactor:
    """Answers as `Factor` does. A gain has a row per node, with the B and A of ``B w + A u``."""

    prior: Dynamics
    information: Floats
    gain: Floats
    noise_gain: Floats
    log_determinant: float

    def solve(self, potential: Floats) -> tuple[Floats, Floats]:
        drive = np.array(potential, dtype=np.float64, order="C")
        _collect(self.prior.layout.parent, self.gain, drive)
        return self._propagate(self.gain, drive), drive

    def prior_noise(self, mean: Floats, drive: Floats) -> Floats:
        return self._propagate(self.noise_gain, drive, mean)

    def errors(self, count: int, rng: np.random.Generator) -> Floats:
        return self._propagate(self.gain, rng.standard_normal((len(self.gain), count)))

    def variances(self) -> Floats:
        return self._propagate(self.gain**2, np.ones((len(self.gain), 1)))[:, 0]

    def state_covariances(self) -> Blocks:
        return factorize(self.prior, self.information).state_covariances()

    def _propagate(self, gain: Floats, drive: Floats, state: Floats | None = None) -> Floats:
        out = np.empty_like(drive)
        _propagate(self.prior.layout.parent, gain, drive, out if state is None else state, out)
        return out


AnyFactor = Factor | ScalarFactor


def factor_of(prior: Dynamics, information: Any = None, workers: int | None = None) -> AnyFactor:
    """Do what `factorize` does, by the quickest sweeps that fit the model."""
    if sparse.issparse(information) or not _is_scalar(prior):
        return factorize(prior, information, workers)
    size = prior.layout.parent.size
    own = np.zeros(size) if information is None else information
    gain, noise_gain = np.empty((2, size, 2))
    _eliminate(prior.layout.parent, prior.matrices, own.copy(), gain, noise_gain)
    if not noise_gain[:, 0].min() > 0:
        raise np.linalg.LinAlgError("The posterior precision overflows. Rescale the model.")
    return ScalarFactor(prior, own, gain, noise_gain, -2 * float(np.log(noise_gain[:, 0]).sum()))


def _is_scalar(prior: Dynamics) -> bool:
    layout, size = prior.layout, prior.layout.parent.size
    return bool(
        not prior.whitened
        and layout.own_start[-1] == size
        and np.array_equal(layout.own_start, np.arange(size + 1))
        and np.array_equal(layout.noise_start, layout.own_start)
        and np.array_equal(np.diff(layout.kept_start), layout.parent >= 0)
        and not layout.kept_position.any()
    )


@kernel
def _eliminate(
    parent: Ints, prior: Blocks, information: Floats, gain: Floats, noise_gain: Floats
) -> None:
    for node in range(parent.size):
        start, above = prior.start[node], parent[node]
        b, a = prior.entries[start], prior.entries[start + 1] if above >= 0 else 0.0
        shrink = 1.0 / (1.0 + b * b * information[node])
        root, passed = np.sqrt(shrink), a * information[node] * shrink
        gain[node, 0], gain[node, 1] = b * root, a * shrink
        noise_gain[node, 0], noise_gain[node, 1] = root, -b * passed
        if above >= 0:
            information[above] += a * passed


@kernel
def _collect(parent: Ints, gain: Floats, potential: Floats) -> None:
    for node in range(parent.size):
        for case in range(potential.shape[1]):
            if parent[node] >= 0:
                potential[parent[node], case] += gain[node, 1] * potential[node, case]
            potential[node, case] *= gain[node, 0]


@kernel
def _propagate(parent: Ints, gain: Floats, drive: Floats, state: Floats, out: Floats) -> None:
    for node in range(parent.size - 1, -1, -1):
        for case in range(drive.shape[1]):
            inherited = state[parent[node], case] if parent[node] >= 0 else 0.0
            out[node, case] = gain[node, 0] * drive[node, case] + gain[node, 1] * inherited

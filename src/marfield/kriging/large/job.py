"""What is asked of every part."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from marfield._core.arrays import Floats
from marfield._core.errors import RowError
from marfield.kriging.estimate import GAUSSIAN_MAPS, MAPS
from marfield.kriging.large.parts import Cells, Data, Ground, Piece, Places
from marfield.kriging.method import Method
from marfield.kriging.model import FieldModel
from marfield.kriging.result import Result
from marfield.kriging.trend import UndeterminedTrend


class Fitted(NamedTuple):
    """The method with its transform settled, and the model, unless each layer fits its own."""

    method: Method
    model: FieldModel | None


class Share(NamedTuple):
    """A part's terms in the likelihood. They add up."""

    gram: Floats
    log_determinant: float


class Solved(NamedTuple):
    maps: Mapping[str, NDArray[Any]]  # Shaped like a raster's window, or flat over the targets.
    facts: Result | None = None  # Of a layer that was solved whole.


def no_samples(count: int, rng: np.random.Generator) -> Floats:
    raise ValueError("Samples need the data in memory. Load the raster, or a window of it, first.")


def facts_of(result: Result) -> Result:
    """Leave out all that is large."""
    maps: dict[str, Any] = dict.fromkeys(result.maps(), np.empty(0))
    noise = float(np.median(result.noise_variance))
    return replace(result, **maps, noise_variance=noise, draw=no_samples, parts=())


def facts_in(solved: Solved) -> Result | None:
    return solved.facts


class Source(Protocol):
    def piece(self, layer: int, part: int) -> Any:
        """Return a task that gives a `Piece`, on whichever worker needs it."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    ground: Ground
    method: Method
    layers: int = 1
    noise_variance: float | None = None
    noise_per_datum: bool = False
    shared_fit: bool = False
    max_distance: float | None = None
    keep_observed: bool = False

    def noise_of(self, data: Data) -> float | Floats | None:
        return data.noise if self.noise_per_datum else self.noise_variance

    @property
    def is_whole(self) -> bool:
        """Whether each layer is solved in one piece."""
        return isinstance(self.ground, Cells) and len(self.ground) == 1

    @property
    def map_names(self) -> tuple[str, ...]:
        return MAPS + GAUSSIAN_MAPS * bool(self.method.warp or self.keep_observed)

    def no_data(self) -> ValueError:
        return ValueError("The raster has no data: every cell is missing or masked.")

    def checked(self, layer: int, part: int, piece: Piece) -> tuple[Data, Places]:
        """Return a part's data and targets, unless a datum is unfit."""
        data, targets = self.ground.unpack(part, piece)
        with self.about(layer):
            self._check(data)
        return data, targets

    def _check(self, data: Data) -> None:
        bad_noise = ~(np.isfinite(data.noise) & (data.noise >= 0))
        for bad, reason in (
            (np.isinf(data.values), "the value is infinite. Mark it as missing."),
            (bad_noise, "the noise variance must be finite and not negative."),
        ):
            if bad.any():
                raise RowError(reason, (int(data.rows[bad.argmax()]),))
        try:
            self.method.warp.check(data.values)
        except RowError as error:
            raise RowError(error.reason, (int(data.rows[error.rows[0]]),)) from None

    @contextmanager
    def about(self, layer: int) -> Iterator[None]:
        """Say in which layer and at which cells an error lies."""
        prefix = f"Layer {layer + 1} of {self.layers}. " if self.layers > 1 else ""
        try:
            yield
        except RowError as error:
            explained = self.ground.explained(error)
            raise (ValueError(f"{prefix}{explained}") if prefix else explained) from None
        except (UndeterminedTrend, np.linalg.LinAlgError) as error:
            raise type(error)(f"{prefix}{error}") from error

from ._core.errors import ConvergenceError as ConvergenceError
from .domain.grid import Grid as Grid

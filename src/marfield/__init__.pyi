from ._core.errors import ConvergenceError as ConvergenceError
from .domain.grid import Grid as Grid
from .tree.model import TreeModel as TreeModel
from .tree.observations import Observations as Observations
from .tree.posterior import Posterior as Posterior
from .tree.posterior import condition as condition

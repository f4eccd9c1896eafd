from . import datasets as datasets
from . import evaluation as evaluation
from . import exceptions as exceptions
from . import inference as inference
from . import integrations as integrations
from . import matching as matching
from . import neighbors as neighbors
from . import networks as networks
from . import report as report
from . import scores as scores
from .estimators import Dragonnet as Dragonnet
from .estimators import NEDnet as NEDnet
from .estimators import NNDragonnet as NNDragonnet
from .estimators import NNNEDnet as NNNEDnet
from .estimators import NNTARnet as NNTARnet
from .estimators import StackedLearner as StackedLearner
from .estimators import TARnet as TARnet
from .estimators import load as load
from .estimators.fitted_policy import FittedPolicy as FittedPolicy
from .exceptions import OverlapError as OverlapError
from .inference import Estimate as Estimate
from .matching import match as match
from .neighbors import NeighborOutcomes as NeighborOutcomes
from .neighbors import neighbor_outcomes as neighbor_outcomes

__version__: str

from .doubleml import doubleml_predictions as doubleml_predictions
from .dowhy import DoWhyEstimator as DoWhyEstimator
from .econml import EconMLAdapter as EconMLAdapter

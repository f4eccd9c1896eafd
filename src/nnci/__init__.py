"""Treatment effects from observational data, with nearest-neighbour outcome features.

Names load on first use, so the features alone never import TensorFlow, pandas or scikit-learn.
"""

import lazy_loader

__version__ = "0.3.0.dev0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

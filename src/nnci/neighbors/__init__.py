"""Mean outcomes of each row's nearest neighbours in each treatment arm.

Submodules are imported lazily, so only the transformer imports scikit-learn.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

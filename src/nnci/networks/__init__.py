"""The networks as Keras models, and their losses.

Importing this package doesn't import Keras or TensorFlow, so a fitted estimator can predict without
them. The custom Keras objects are registered as soon as Keras is imported, before or after this
package, so ``keras.saving.load_model`` can load a saved ``.keras`` file.
"""

import lazy_loader

from nnci.networks._import_hook import call_after_import

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def _register_keras_objects() -> None:
    """Import the modules whose classes are decorated with ``register_keras_serializable``."""
    import nnci.networks.losses
    import nnci.networks.models  # noqa: F401


call_after_import("keras", _register_keras_objects)

"""Import and configure TensorFlow, after checking that training can run in this process."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib.util import find_spec

from nnci.neighbors.runtime import resolve_thread_count

_ONEDNN_VARIABLE = "TF_ENABLE_ONEDNN_OPTS"
_training_process: int | None = None


def require_tensorflow(*, load: bool = True) -> None:
    """Check that this process can train a network, and import Keras and TensorFlow.

    Parameters
    ----------
    load : bool, default=True
        If False, skip the slow import and the check of the Keras backend.

    Raises
    ------
    ModuleNotFoundError
        If TensorFlow is not installed.
    RuntimeError
        If the process was forked after training, or Keras uses another backend.
    """
    global _training_process
    if "tensorflow" not in sys.modules and find_spec("tensorflow") is None:
        raise ModuleNotFoundError(
            "Training needs TensorFlow and Keras, which are not installed. TensorFlow 2.22 has no "
            "build for Python 3.15, Intel Macs or Windows on Arm, so fit with Python 3.14 or on "
            "another machine, or use nnci.StackedLearner (--model stacked), which has the same "
            "interface and trains without TensorFlow. Saved models, matching and the neighbour "
            "features also work without it."
        )
    if _training_process not in (None, os.getpid()):
        raise RuntimeError(
            "This process was forked from one that had already trained a model, and TensorFlow's "
            "threads don't survive a fork. Start workers with "
            "multiprocessing.get_context('spawn'), or use joblib."
        )
    if not load:
        return
    _training_process = os.getpid()
    is_first_import = "tensorflow" not in sys.modules
    with _enable_onednn() if is_first_import else nullcontext():
        import keras

    if (backend := keras.backend.backend()) != "tensorflow":
        raise RuntimeError(
            f"nnci trains its Keras models with TensorFlow, but Keras is set to use {backend}. "
            "Set the environment variable KERAS_BACKEND=tensorflow."
        )
    if is_first_import and "TF_NUM_INTRAOP_THREADS" not in os.environ:
        _limit_intra_op_threads()


@contextmanager
def _enable_onednn() -> Iterator[None]:
    """Set TF_ENABLE_ONEDNN_OPTS during TensorFlow's import, which is when it is read.

    oneDNN's batched matrix products are twice as fast, but are the default only on newer CPUs.
    """
    if _ONEDNN_VARIABLE in os.environ or platform.machine().lower() not in ("x86_64", "amd64"):
        yield
        return
    os.environ[_ONEDNN_VARIABLE] = "1"
    try:
        yield
    finally:
        os.environ.pop(_ONEDNN_VARIABLE, None)


def _limit_intra_op_threads() -> None:
    """Limit TensorFlow to half of the cores: its idle threads spin while other learners run.

    The thread pool is process-wide, so this is skipped if the caller imported TensorFlow first.
    """
    import tensorflow as tf

    with suppress(RuntimeError):  # Another thread has already started the pool.
        tf.config.threading.set_intra_op_parallelism_threads(
            max(resolve_thread_count(None) // 2, 1)
        )

import gc
import os
import platform
from pathlib import Path

import pytest


def pytest_configure():
    gc.set_threshold(100_000)  # With TensorFlow loaded, a full garbage collection is slow.
    # nnci enables oneDNN only if it imports TensorFlow first, and tests compare across processes.
    if platform.machine().lower() in ("x86_64", "amd64"):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


@pytest.fixture(scope="session")
def data_home():
    """Return the directory of the public data sets, or skip the test if there is none."""
    home = os.environ.get("NNCI_DATA_HOME")
    if not home or not (Path(home) / "ihdp").is_dir():
        pytest.skip("NNCI_DATA_HOME does not point at the public data sets")
    return Path(home)

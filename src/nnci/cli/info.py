"""``nnci info``."""

import platform

import nnci

_LIBRARIES = ("numpy", "scipy", "pandas", "pyarrow", "scikit-learn", "tensorflow", "keras")


def info() -> None:
    """Print the versions, instruction set and threads."""
    from nnci.neighbors import build_info

    build = build_info()
    entries = {
        **get_versions(),
        "platform": platform.platform(),
        "instruction set": build["instruction_set"],
        "OpenMP": "yes" if build["openmp"] else "no: the neighbour search runs on one thread",
        "threads": build["threads"],
    }
    for name, value in entries.items():
        print(f"{name:<17}{value}")


def get_versions() -> dict[str, str]:
    """Return the versions that affect a result, without importing the libraries."""
    from importlib.metadata import PackageNotFoundError, version

    versions = {"nnci": nnci.__version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        try:
            versions[library] = version(library)
        except PackageNotFoundError:  # Such as TensorFlow installed as tensorflow-cpu.
            versions[library] = "unknown"
    return versions

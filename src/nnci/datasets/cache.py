"""The download cache of the public files, each pinned by its SHA-256."""

import os
from importlib import resources
from pathlib import Path

import pooch

from nnci.exceptions import InputError


def data_home() -> Path:
    """Return the directory in which downloaded data are cached.

    Returns
    -------
    pathlib.Path
        ``NNCI_DATA_HOME`` if that variable is set, and otherwise the user's cache directory.
    """
    return Path(os.environ.get("NNCI_DATA_HOME") or pooch.os_cache("nnci")).expanduser()


def _create_cache() -> pooch.Pooch:
    cache = pooch.create(path=data_home(), base_url="")
    with resources.files(__package__).joinpath("registry.txt").open() as registry:
        cache.load_registry(registry)
    return cache


def fetch(path: str) -> Path:
    """Return the local path of a public data file, downloading it if necessary.

    The SHA-256 is verified on every call. If the file is cached, nothing is written.

    Parameters
    ----------
    path : str
        The file's name in the registry, such as ``"nhefs/NHEFS.csv"``.

    Returns
    -------
    pathlib.Path
        The path of the verified file.

    Raises
    ------
    InputError
        If `path` is not in the registry.
    OSError
        If the file is missing or corrupt, and can't be downloaded.
    """
    cache = _create_cache()
    if path not in cache.registry:
        directories = sorted({name.partition("/")[0] for name in cache.registry})
        raise InputError(
            f"{path!r} is not a known data file. The data sets are {', '.join(directories)}."
        )
    target = data_home() / path
    try:
        return Path(cache.fetch(path))
    except (OSError, ValueError) as error:
        state = "does not match its published hash" if target.is_file() else "does not exist"
        if isinstance(error, PermissionError):
            cause = "the directory is not writable"
        elif isinstance(error, ValueError):
            cause = "the download does not match the published hash"
        else:
            cause = f"the download failed ({type(error).__name__})"
        raise OSError(
            f"{target} {state}, and {cause}. Save {cache.get_url(path)} under that name, or set "
            "NNCI_DATA_HOME to a directory that holds the data, or to a writable one while online."
        ) from error

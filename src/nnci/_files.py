"""Atomic writes of one file or of a set of files."""

import glob
import os
import secrets
import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from nnci.exceptions import FileWarning


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[BinaryIO]:
    """Yield a binary stream whose content replaces ``path`` only if the block succeeds.

    On Linux and macOS, a ``private`` file is created with mode 0o600. On Windows every file
    inherits its directory's access control list.
    """
    target = Path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Can't write {target}: the directory {target.parent} doesn't exist."
        )
    if target.is_dir():
        raise IsADirectoryError(f"Can't write {target}: it is a directory.")
    mode = 0o600 if private else 0o666
    with _reserve_temporary_path(target) as temporary:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        try:
            temporary.replace(target)
        except OSError as error:
            recovery_path = target.with_stem(f"{target.stem}-new-{secrets.token_hex(3)}")
            raise _build_replace_error(target, error, temporary.rename(recovery_path)) from error


@contextmanager
def atomic_write_directory(
    directory: Path, names: Sequence[str], *, overwrite: bool
) -> Iterator[Path]:
    """Yield a temporary directory, then move its files ``names`` to ``directory``, all or none.

    Files of two runs never coexist, and the last of ``names`` exists only if the others do. An
    existing file that this run doesn't write is renamed, with a warning.
    """
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with _reserve_temporary_path(directory / "result") as temporary:
            # On Windows, files created in a tempfile.mkdtemp directory would stay owner-only.
            temporary.mkdir()
            yield temporary
            _commit_files(temporary, directory, names, overwrite)
    finally:
        if is_new:
            with suppress(OSError):
                directory.rmdir()  # Succeeds only if the directory is empty.


def _commit_files(temporary: Path, directory: Path, names: Sequence[str], overwrite: bool) -> None:
    """Back up the existing files, then move in the new ones; roll back on any error."""
    token = secrets.token_hex(3)
    # The backup is not a temporary path, because after a kill it may contain the only copy.
    backup = directory / f"old-{token}"
    old_names = [name for name in reversed(names) if os.path.lexists(directory / name)]
    new_names = [name for name in names if (temporary / name).exists()]
    moves = [(name, directory, backup) for name in old_names]
    moves += [(name, temporary, directory) for name in new_names]
    completed_moves = []
    backup.mkdir()
    try:
        for name, source, destination in moves:
            if destination == backup and (not overwrite or (directory / name).is_dir()):
                raise FileExistsError("it is a directory, or it exists and --overwrite is not set")
            (source / name).replace(destination / name)
            completed_moves.append((name, source, destination))
    except BaseException as error:
        for moved_name, source, destination in reversed(completed_moves):
            (destination / moved_name).replace(source / moved_name)
        backup.rmdir()
        if not isinstance(error, OSError):
            raise
        recovery_path = temporary.rename(directory / f"new-{token}")
        raise _build_replace_error(directory / name, error, recovery_path) from error
    for name in set(old_names) - set(new_names):
        # This run has no replacement for the file, and the user may have created it.
        renamed = (directory / name).with_stem(f"{Path(name).stem}-{backup.name}")
        (backup / name).rename(renamed)
        message = f"This result has no {name}. The earlier one is now {renamed}."
        warnings.warn(message, FileWarning, stacklevel=1)
    shutil.rmtree(backup, ignore_errors=True)


def _build_replace_error(target: Path, error: OSError, recovery_path: Path) -> OSError:
    return type(error)(
        f"Can't replace {target}: {error.strerror or error}. Is it open in another program? "
        f"The earlier result is unchanged, and the new one is in {recovery_path}."
    )


@contextmanager
def _reserve_temporary_path(target: Path) -> Iterator[Path]:
    """Yield an unused sibling path of ``target``, after removing those of terminated processes."""
    prefix = f".{target.name[:40]}.nnci-draft-"
    for path in target.parent.glob(f"{glob.escape(prefix)}*"):
        pid = path.name.removeprefix(prefix).partition("-")[0]
        if pid.isdecimal() and not path.name.startswith(f"{prefix}{_get_process_key(int(pid))}-"):
            _remove_path(path)
    temporary = target.with_name(f"{prefix}{_get_process_key(os.getpid())}-{secrets.token_hex(3)}")
    try:
        yield temporary
    finally:
        _remove_path(temporary)


def _get_process_key(pid: int) -> str:
    """Return a key for a running process. It includes the start time, since PIDs are reused."""
    import psutil

    try:
        return f"{pid}-{psutil.Process(pid).create_time():.2f}"
    except psutil.Error:
        return "terminated"


def _remove_path(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()

"""Open a file as a decompressed byte stream that enforces the size limits.

The standard library's decompressors and archive readers all raise an error on truncated input.
"""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, BinaryIO

from nnci.exceptions import FileFormatError
from nnci.inputs.columns import format_items
from nnci.io import limits

_CHUNK_BYTES = 2**22


@contextmanager
def _open_zip_member(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(stream) as archive:
        names = [member.filename for member in archive.infolist() if not member.is_dir()]
        with archive.open(_select_member(names)) as member_stream:
            yield member_stream


@contextmanager
def _open_tar_member(stream: IO[bytes]) -> Iterator[IO[bytes] | None]:
    with tarfile.open(fileobj=stream) as archive:
        names = [member.name for member in archive if member.isfile()]
        yield archive.extractfile(_select_member(names))


def _select_member(names: list[str]) -> str:
    """Return the archive's only file name, ignoring the metadata files that macOS adds."""
    names = [name for name in names if not PurePosixPath(name).name.startswith(("._", ".DS_Store"))]
    if len(names) != 1:
        contents = (
            f"{len(names):,}: {format_items(names)}. Extract the table first" if names else "none"
        )
        raise FileFormatError(f"An archive must contain one file, but this one has {contents}.")
    return names[0]


_OPENERS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
    ".zip": _open_zip_member,
    ".tar": _open_tar_member,
}


def split_suffixes(path: Path) -> tuple[str, list[str]]:
    """Return the lowercase format suffix, and the compression suffixes from the outermost."""
    suffixes = [suffix.lower() for suffix in path.suffixes]
    compression_suffixes = []
    while suffixes and suffixes[-1] in _OPENERS:
        compression_suffixes.append(suffixes.pop())
    if compression_suffixes[1:] == [".tar"] and compression_suffixes[0] != ".zip":
        compression_suffixes = [".tar"]  # tarfile decompresses .tar.gz and the like itself.
    return suffixes[-1] if suffixes else "", compression_suffixes


@contextmanager
def open_decompressed(path: Path, *, whole: bool) -> Iterator[BinaryIO]:
    """Open ``path`` for binary reading. With ``whole``, ``limits.MAX_BYTES`` applies too."""
    if whole:
        limits.check_byte_count(path.stat().st_size)
    _, compression_suffixes = split_suffixes(path)
    with path.open("rb") as file, ExitStack() as stack:
        stream = file
        for suffix in compression_suffixes:
            stream = stack.enter_context(_OPENERS[suffix](stream))
        compressed_file = file if compression_suffixes else None
        yield io.BufferedReader(_SizeLimitedReader(stream, compressed_file, whole))


def read_decompressed(path: Path) -> bytes:
    """Return the whole decompressed content of ``path``."""
    with open_decompressed(path, whole=True) as stream:
        return stream.read()


class _SizeLimitedReader(io.RawIOBase):
    """A raw stream that checks the size limits after every read from ``source``."""

    def __init__(self, source: BinaryIO, compressed_file: BinaryIO | None, whole: bool) -> None:
        self._source = source
        self._compressed_file = compressed_file
        self._whole = whole
        self._byte_count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._read_chunk(len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def readall(self) -> bytes:
        content = io.BytesIO()
        while content.write(self._read_chunk(_CHUNK_BYTES)):
            pass
        return content.getvalue()

    def _read_chunk(self, max_bytes: int) -> bytes:
        chunk = self._source.read(max_bytes)
        self._byte_count += len(chunk)
        if self._whole:
            limits.check_byte_count(self._byte_count)
        if self._compressed_file:
            limits.check_compression_ratio(self._byte_count, self._compressed_file.tell())
        return chunk

"""The saved-model file: a zip archive of one JSON document and NumPy arrays, with no code in it.

In ``model.json``, ``{"array": name}`` refers to a ``.npy`` member. ``schema.py`` defines the
document, and each ``format<N>.py`` migrates a document of that format to the next.
"""

import json
import os
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

import nnci
from nnci._files import atomic_write
from nnci.exceptions import FileFormatError
from nnci.inputs.columns import format_label
from nnci.serialization import format1, format2
from nnci.serialization.schema import Document

FORMAT_VERSION = 3
_MIGRATIONS = (format1.migrate_document, format2.migrate_document)
_DOCUMENT_NAME = "model.json"


def write_archive(document: Document, path: str | os.PathLike[str]) -> None:
    """Write ``document`` atomically, readable only by its owner."""
    arrays: dict[int, Any] = {}

    def encode_value(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return {"array": arrays.setdefault(id(value), (f"{len(arrays)}.npy", value))[0]}
        # The remaining values are arm labels, such as dates.
        return value.item() if isinstance(value, np.number | np.bool_) else format_label(value)

    header = {"format": FORMAT_VERSION, "nnci": nnci.__version__}
    text = json.dumps(header | document, default=encode_value)
    with atomic_write(path, private=True) as stream, zipfile.ZipFile(stream, "w") as archive:
        # A default ZipInfo has a fixed date, so the same model always gives the same bytes.
        archive.writestr(zipfile.ZipInfo(_DOCUMENT_NAME), text)
        for name, array in arrays.values():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_archive[T](path: str | os.PathLike[str], build: Callable[[Document], T]) -> T:
    """Read a file of any format up to ``FORMAT_VERSION``, and ``build`` from its document."""
    with open(path, "rb") as stream:  # noqa: PTH123
        try:
            archive = zipfile.ZipFile(stream)
            version = json.loads(archive.read(_DOCUMENT_NAME))["format"]
            if version <= FORMAT_VERSION:
                document = _read_document(archive)
                for migrate_document in _MIGRATIONS[version - 1 :]:
                    document = migrate_document(document)
                return build(document)
        except MemoryError:
            raise
        except Exception as error:  # A damaged zip or array can raise almost any error.
            raise FileFormatError(
                f"{path} is not a valid nnci model: it is truncated, damaged or another kind of "
                "file. Copy it again, or refit and save."
            ) from error
    raise FileFormatError(
        f"{path} has model format {version}, from a newer nnci. This version reads formats up to "
        f"{FORMAT_VERSION}: upgrade nnci."
    )


def _read_document(archive: zipfile.ZipFile) -> Any:
    # Checksums come first, since a damaged array header could request any amount of memory.
    if damaged_member := archive.testzip():
        raise zipfile.BadZipFile(f"{damaged_member} fails its checksum.")
    arrays: dict[str, Any] = {}

    def resolve_array(entry: dict[str, Any]) -> Any:
        if entry.keys() != {"array"}:
            return entry
        if (name := entry["array"]) not in arrays:
            with archive.open(name) as member:
                arrays[name] = np.lib.format.read_array(member, allow_pickle=False)
        return arrays[name]

    return json.loads(archive.read(_DOCUMENT_NAME), object_hook=resolve_array)

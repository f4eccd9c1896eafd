"""Describing the input file on the terminal."""

import shutil
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO


def print_wrapped(sentences: Iterable[str], stream: TextIO) -> None:
    width = min(shutil.get_terminal_size().columns, 100)
    for sentence in sentences:
        print(textwrap.fill(sentence, width) if stream.isatty() else sentence, file=stream)


def describe_covariates(data: Any) -> list[str]:
    """Describe how the covariates were parsed, for printing before the fit."""
    from nnci.inputs.columns import format_items

    encoder = data.encoder
    used_names = {encoder.source_names[j] for j in encoder.source_indices}
    names_by_heading = {
        "Read as categories": list(encoder.categories),
        "With missing values": encoder.names_with_missing,
        "Excluded as constant or empty": [n for n in encoder.source_names if n not in used_names],
    }
    if data.n_arms > 2:
        names_by_heading["Arms, the control first"] = data.labels
    return [f"Covariates: {format_items(encoder.source_names, 20) or 'none'}."] + [
        f"{heading}: {format_items(names, 20)}."
        for heading, names in names_by_heading.items()
        if names
    ]


def compute_sha256(path: Path) -> str:
    import hashlib

    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()

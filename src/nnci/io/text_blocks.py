"""Read a text stream as UTF-8 blocks that end at line boundaries."""

from collections.abc import Iterator
from typing import TextIO

import numpy as np

from nnci.exceptions import FileFormatError
from nnci.io import limits

# Blocks grow with the column count, because Arrow has a fixed cost per column and block.
BLOCK_BYTES = 2**21
BYTES_PER_COLUMN = 2**13


def read_first_lines(text: TextIO, max_line_count: int) -> list[bytes]:
    """Read up to ``max_line_count`` lines, without a byte-order mark; fewer if they are long."""
    lines: list[bytes] = []
    byte_count = 0
    while len(lines) < max_line_count and byte_count <= 2 * limits.MAX_ROW_BYTES:
        line = _read_line(text)
        if not line:
            break
        limits.check_row_size(len(line), len(lines) + 1)
        lines.append(line if lines else line.removeprefix("\ufeff".encode()))
        byte_count += len(line)
    return lines


def read_blocks(text: TextIO, column_count: int, line_offset: int) -> Iterator[bytes]:
    """Yield the rest of ``text``, of which ``line_offset`` lines have been read."""
    block_size = min(max(BLOCK_BYTES, BYTES_PER_COLUMN * column_count), limits.MAX_ROW_BYTES)
    while block := _encode_text(text.read(block_size)):
        line_remainder = _read_line(text)
        block += line_remainder
        line_offset += count_line_breaks(block)
        line_number = line_offset + (not block.endswith((b"\n", b"\r")))
        limits.check_row_size(len(line_remainder), line_number)
        yield block


def count_line_breaks(content: bytes) -> int:
    """Count the LF, CRLF and CR line breaks in ``content``."""
    codes = np.frombuffer(content, np.uint8)  # NumPy counts several times faster than bytes.count.
    is_break = codes == ord("\n")
    if b"\r" in content:
        is_cr = codes == ord("\r")
        is_break[1:] &= ~is_cr[:-1]
        is_break |= is_cr
    return int(np.count_nonzero(is_break))


def _read_line(text: TextIO) -> bytes:
    return _encode_text(text.readline(limits.MAX_ROW_BYTES + 1))


def _encode_text(text: str) -> bytes:
    if "\0" in text:
        raise FileFormatError(
            "It contains a NUL character. If it is UTF-16 without a byte-order mark, specify "
            "--encoding utf-16-le or utf-16-be. Otherwise, remove the character."
        )
    return text.encode()

"""Size limits for input files, checked before a table is allocated.

When a file is streamed, ``MAX_BYTES`` and ``MAX_CELLS`` apply to each batch.
"""

from nnci.exceptions import SizeLimitError

MAX_BYTES = 2 * 10**9
MAX_ROW_BYTES = 32 * 10**6
MAX_CELLS = 200_000_000
MAX_SHEET_CELLS = 50_000_000  # Lower than MAX_CELLS: calamine creates a Python object per cell.
MAX_FILE_COLUMNS = 50_000
# Typical tables compress about 10:1. This rejects a decompression bomb well before MAX_BYTES.
MAX_COMPRESSION_RATIO = 100
MIN_RATIO_CHECK_BYTES = 100 * 10**6

_REMEDY = "Save only the rows and columns that you need."


def check_byte_count(byte_count: int) -> None:
    """Raise SizeLimitError if the uncompressed ``byte_count`` exceeds ``MAX_BYTES``."""
    if byte_count > MAX_BYTES:
        raise SizeLimitError(f"Its size exceeds the limit of {MAX_BYTES / 1e6:,.0f} MB. {_REMEDY}")


def check_compression_ratio(byte_count: int, compressed_byte_count: int) -> None:
    """Raise SizeLimitError if a large file exceeds ``MAX_COMPRESSION_RATIO``."""
    if byte_count > max(MIN_RATIO_CHECK_BYTES, MAX_COMPRESSION_RATIO * compressed_byte_count):
        raise SizeLimitError(
            f"It decompresses to over {MIN_RATIO_CHECK_BYTES / 1e6:,.0f} MB, and its compression "
            f"ratio exceeds the limit of {MAX_COMPRESSION_RATIO}. If the file is valid, save it "
            "uncompressed."
        )


def check_row_size(byte_count: int, line_number: int) -> None:
    """Raise SizeLimitError if the text row at ``line_number`` exceeds ``MAX_ROW_BYTES``."""
    if byte_count > MAX_ROW_BYTES:
        raise SizeLimitError(
            f"The row that starts on line {line_number:,} is over the limit of "
            f"{MAX_ROW_BYTES / 1e6:g} MB. Check it for an unclosed quote."
        )


def check_shape(column_count: int, cell_count: int = 0) -> None:
    """Raise SizeLimitError if a table exceeds ``MAX_FILE_COLUMNS`` or ``MAX_CELLS``."""
    checks = ((column_count, MAX_FILE_COLUMNS, "columns"), (cell_count, MAX_CELLS, "cells"))
    for count, limit, unit in checks:
        if count > limit:
            raise SizeLimitError(
                f"It has at least {count:,} {unit}, and the limit is {limit:,}. {_REMEDY}"
            )

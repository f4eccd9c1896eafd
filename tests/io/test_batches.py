"""Streamed reads give the same rows and errors for any block size."""

import gzip
import warnings

import numpy as np
import pyarrow as pa
import pytest

from nnci.exceptions import FileFormatError, InputError, SizeLimitError
from nnci.inputs import CovariateEncoder
from nnci.io import delimited, limits, read_new_rows, text_blocks, write_table
from nnci.io.reading import read_batches

CELLS = [
    *("x", "", " ", "é", '5" pipe', '"big" pipe', '""', '"a,b"', '"a"c'),
    *('"two\nlines"', ' "padded\r\n," ', '"say ""hi""\n"', '"""\n,"""'),
]


@pytest.fixture
def read_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(text_blocks, "BYTES_PER_COLUMN", 0)
    monkeypatch.setattr(delimited, "SAMPLE_ROWS", 1)

    def read_content(content, block_size, name="t.csv"):
        (tmp_path / name).write_bytes(content)
        monkeypatch.setattr(text_blocks, "BLOCK_BYTES", block_size)
        batches = read_batches(tmp_path / name, expected=["a", "b"])
        return [row for table in batches for row in table.to_arrow().to_pylist()]

    return read_content


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_rows_and_line_numbers_are_independent_of_block_size(read_rows, ending):
    cells = np.random.default_rng(0).choice(CELLS, (40, 2))
    content = ending.join(["a,b", *map(",".join, cells)]).encode()
    with warnings.catch_warnings(action="ignore"):
        expected = read_rows(content, 10**6)
        assert len(expected) == sum(bool("".join(row).strip(' "')) for row in cells)
        for block_size in (1, 7, 50):
            assert read_rows(content, block_size) == expected
            with pytest.raises(FileFormatError, match=f"line {len(content.splitlines()) + 1}\\)"):
                read_rows(content + ending.encode() + b"x", block_size)


@pytest.mark.parametrize(
    ("content", "line"),
    [(b"a" * 999, 1), (b"a,b\n1,2\n" + b"3" * 999, 3), (b'a,b\n1,"2\n' + b"3,4\n" * 999, 2)],
    ids=["header", "row", "unclosed quote"],
)
def test_row_over_the_size_limit_raises(read_rows, monkeypatch, content, line):
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", 100)
    with pytest.raises(SizeLimitError, match=f"starts on line {line} is over the limit"):
        read_rows(content, 50)


def test_streamed_gzip_over_the_compression_ratio_raises(read_rows, monkeypatch):
    monkeypatch.setattr(limits, "MIN_RATIO_CHECK_BYTES", 10**5)
    with pytest.raises(SizeLimitError, match="decompresses to over"):
        read_rows(gzip.compress(b"a,b\n" + b"0,0\n" * 10**6), 10**5, "t.csv.gz")


def test_streamed_parquet_over_the_compression_ratio_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MIN_RATIO_CHECK_BYTES", 10**5)
    write_table(pa.table({"a": np.zeros(10**6)}), {}, tmp_path / "t.parquet")
    with pytest.raises(SizeLimitError, match="decompresses to over"):
        next(read_batches(tmp_path / "t.parquet"))


def test_unnamed_column_empty_in_the_first_batch_raises_for_positional_model(read_rows, tmp_path):
    read_rows(b"a,,b\n" + b"1,,2\n" * 20 + b"1,5,2\n", 20)
    encoder = CovariateEncoder().fit(np.eye(2))
    with pytest.raises(InputError, match=r"'column 2' has no name.* to 21"):
        list(read_new_rows(tmp_path / "t.csv", encoder, None))


def test_csv_output_uses_minimal_quoting(tmp_path):
    write_table(pa.table({"a,": ["x", 'y"', None], "b": [1, None, 3]}), {}, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_bytes() == b'"a,",b\nx,1\n"y""",\n,3\n'

"""A truncated file raises FileFormatError; it is never read as a shorter table."""

import bz2
import gzip
import lzma
import tarfile
import zipfile
from compression import zstd
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

from nnci.exceptions import FileFormatError, FileWarning
from nnci.io import delimited, parquet, read_table, text_blocks
from nnci.io.reading import read_batches

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(61, 3)), columns=["a", "b", "c"])
CSV = TABLE.to_csv(index=False).encode()


def write_compressed(compress, path):
    path.write_bytes(compress(CSV))


def write_zstd_blocks(path):
    """Write several blocks, so that a prefix of the file decompresses to complete rows."""
    with zstd.open(path, "wb") as stream:
        for line in CSV.splitlines(keepends=True):
            stream.write(line)
            stream.flush()


def write_labelled_stata(version, path):
    TABLE.assign(site=pd.Categorical(["x"] + ["y", "z"] * 30)).to_stata(path, version=version)


WRITERS = {
    "t.csv.gz": partial(write_compressed, gzip.compress),
    "t.csv.bz2": partial(write_compressed, bz2.compress),
    "t.csv.xz": partial(write_compressed, lzma.compress),
    "t.csv.zst": write_zstd_blocks,
    "t.csv.zip": partial(TABLE.to_csv, index=False),
    "t.csv.tar": partial(TABLE.to_csv, index=False),
    "t.csv.tar.gz": partial(TABLE.to_csv, index=False),
    "t.parquet": partial(TABLE.to_parquet, row_group_size=10),
    "t.xlsx": partial(TABLE.to_excel, index=False, engine="openpyxl"),
    "114.dta": partial(write_labelled_stata, 114),
    "118.dta": partial(write_labelled_stata, 118),
    "t.sav": partial(pyreadstat.write_sav, TABLE),
    "rows.sav": partial(pyreadstat.write_sav, TABLE, row_compress=True),
    "t.zsav": partial(pyreadstat.write_sav, TABLE, compress=True),
    "5.xpt": partial(pyreadstat.write_xport, TABLE, file_format_version=5),
    "8.xpt": partial(pyreadstat.write_xport, TABLE, file_format_version=8),
}


@pytest.mark.filterwarnings("error::nnci.exceptions.FileWarning")
@pytest.mark.parametrize("whole", [True, False], ids=["whole", "streamed"])
@pytest.mark.parametrize("name", WRITERS)
def test_truncation_raises_unless_the_table_is_complete(tmp_path, monkeypatch, name, whole):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(text_blocks, "BYTES_PER_COLUMN", 0)
    monkeypatch.setattr(delimited, "SAMPLE_ROWS", 2)
    monkeypatch.setattr(parquet, "BATCH_CELLS", 30)
    path = tmp_path / name

    def read_arrow():
        return pa.concat_tables(batch.to_arrow() for batch in read_batches(path, whole=whole))

    WRITERS[name](path)
    content, expected = path.read_bytes(), read_arrow()
    assert len(expected) == len(TABLE)
    lengths = {*range(0, len(content), 320), *range(len(content) - 64, len(content), 7)}
    if name == "5.xpt":  # Without a row count, a cut between both rows and records is undetectable.
        data_start = content.index(b"HEADER RECORD*******OBS") + 80
        lengths -= set(range(data_start, len(content), np.lcm(80, 24)))
    error_count = 0
    for length in sorted(lengths):
        path.write_bytes(content[:length])
        try:
            assert read_arrow().equals(expected), length
        except FileFormatError, FileWarning:  # Only "114.dta" warns, about its value labels.
            error_count += 1
    assert error_count > 5


@pytest.mark.parametrize("version", [5, 8])
def test_xport_with_two_members_raises(tmp_path, version):
    path = tmp_path / "t.xpt"
    pyreadstat.write_xport(TABLE, path, file_format_version=version)
    content = path.read_bytes()
    path.write_bytes(content + content[content.index(b"HEADER RECORD*******MEMB") :])
    with pytest.raises(FileFormatError, match="2 data sets"):
        read_table(path)


@pytest.mark.parametrize("suffix", ["zip", "tar"])
def test_archive_must_have_one_file_besides_macos_metadata(tmp_path, suffix):
    path = tmp_path / f"t.csv.{suffix}"
    (tmp_path / "source").write_bytes(CSV)

    def write_archive(names):
        open_archive = zipfile.ZipFile if suffix == "zip" else tarfile.open
        with open_archive(path, "w") as archive:
            for name in names:
                (archive.write if suffix == "zip" else archive.add)(tmp_path / "source", name)

    write_archive(["__MACOSX/data/._t.csv", "data/.DS_Store", "data/t.csv"])
    assert read_table(path).to_frame().equals(TABLE)
    write_archive(["t.csv", "other.csv"])
    with pytest.raises(FileFormatError, match=r"'t\.csv', 'other\.csv'"):
        read_table(path)

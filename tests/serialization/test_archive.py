"""The saved-model file: its contents, its permissions, and damaged or unsupported files."""

import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import nnci
from nnci.exceptions import FileFormatError
from nnci.serialization.archive import FORMAT_VERSION

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "estimators" / "format-1"


@pytest.fixture
def model():
    return nnci.load(FORMAT_1_DIRECTORY / "auto.nnci")


@pytest.fixture
def model_path(model, tmp_path):
    model.save(tmp_path / "model.nnci")
    return tmp_path / "model.nnci"


@pytest.mark.skipif(os.name == "nt", reason="Windows has no owner-only mode bits")
def test_file_is_readable_only_by_its_owner(model_path):
    assert model_path.stat().st_mode & 0o777 == 0o600


def test_file_holds_only_json_and_arrays(model_path):
    with zipfile.ZipFile(model_path) as archive:
        assert {Path(name).suffix for name in archive.namelist()} == {".json", ".npy"}
        assert json.loads(archive.read("model.json"))["format"] == FORMAT_VERSION


def test_saving_a_loaded_model_gives_the_same_bytes(model_path):
    nnci.load(model_path).save(model_path.with_name("copy.nnci"))
    assert model_path.with_name("copy.nnci").read_bytes() == model_path.read_bytes()


def test_truncated_damaged_or_unrelated_file_raises(model_path):
    content = model_path.read_bytes()
    middle = len(content) // 2
    damaged = content[:middle] + bytes(300) + content[middle + 300 :]
    np.savez(model_path.with_suffix(".npz"), x=np.eye(3))
    unrelated = model_path.with_suffix(".npz").read_bytes(), pickle.dumps(np.eye(3))
    for invalid_content in (b"", content[:middle], content[:-9], damaged, *unrelated):
        model_path.write_bytes(invalid_content)
        with pytest.raises(FileFormatError, match=r"model\.nnci.*truncated"):
            nnci.load(model_path)


def test_flipped_bit_raises_or_leaves_the_result_unchanged(tmp_path):
    path, source = tmp_path / "model.nnci", FORMAT_1_DIRECTORY / "paper.nnci"
    content, expected = source.read_bytes(), nnci.load(source).ate()
    rng, error_count = np.random.default_rng(0), 0
    # The zip directory is at the end, and damage to each of its fields raises a different error.
    for offset in [*rng.integers(len(content), size=100), *-rng.integers(1, 1400, 200)]:
        damaged = bytearray(content)
        damaged[offset] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            assert nnci.load(path).ate() == expected
        except FileFormatError as error:
            assert "damaged" in str(error)
            error_count += 1
    assert error_count > 100


def test_newer_format_asks_for_an_upgrade(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.nnci", "w") as archive:
        archive.writestr("model.json", json.dumps({"format": FORMAT_VERSION + 1}))
    with pytest.raises(FileFormatError, match=f"format {FORMAT_VERSION + 1}.*upgrade"):
        nnci.load(tmp_path / "model.nnci")


def test_missing_output_directory_is_named(model, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"directory .*absent"):
        model.save(tmp_path / "absent" / "model.nnci")


def test_failed_save_keeps_the_existing_file(model_path, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError("No space left on device")

    content, other_model = model_path.read_bytes(), nnci.load(FORMAT_1_DIRECTORY / "paper.nnci")
    monkeypatch.setattr(np.lib.format, "write_array", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        other_model.save(model_path)
    assert model_path.read_bytes() == content
    assert list(model_path.parent.iterdir()) == [model_path]

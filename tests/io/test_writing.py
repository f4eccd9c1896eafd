import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from nnci._files import atomic_write
from nnci._formulas import escape_formulas
from nnci.exceptions import FileWarning
from nnci.io import open_result_directory

NAMES = ["model", "effects.csv", "summary.json"]


def read_contents(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_text() for path in files}


def write_result(directory, text, overwrite=True):
    with open_result_directory(directory, NAMES, overwrite) as temporary:
        for name in NAMES:
            (temporary / name).write_text(text)


def lock_file(monkeypatch, locked):
    """Emulate Windows, where a file that another program has open can't be moved or replaced."""
    replace = Path.replace

    def replace_unless_locked(source, target):
        if locked in (source, target):
            raise PermissionError(13, "Permission denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)


@pytest.mark.parametrize("locked", NAMES)
def test_locked_file_preserves_the_old_and_new_directories(tmp_path, monkeypatch, locked):
    write_result(tmp_path, "old")
    lock_file(monkeypatch, tmp_path / locked)
    with pytest.raises(PermissionError, match=f"Can't replace .*{locked}") as error:
        write_result(tmp_path, "new")
    (preserved,) = (path for path in tmp_path.iterdir() if path.is_dir())
    assert str(preserved) in str(error.value)
    saved = {f"{preserved.name}/{name}": "new" for name in NAMES}
    assert read_contents(tmp_path) == dict.fromkeys(NAMES, "old") | saved
    monkeypatch.undo()
    write_result(tmp_path, "newer")
    assert read_contents(tmp_path) == dict.fromkeys(NAMES, "newer") | saved


def test_locked_file_preserves_the_old_and_new_files(tmp_path, monkeypatch):
    (tmp_path / "out.csv").write_text("old")
    lock_file(monkeypatch, tmp_path / "out.csv")
    with pytest.raises(PermissionError) as error, atomic_write(tmp_path / "out.csv") as stream:
        stream.write(b"new")
    (preserved,) = tmp_path.glob("out-new-*.csv")
    assert preserved.name in str(error.value)
    assert read_contents(tmp_path) == {"out.csv": "old", preserved.name: "new"}


def test_file_created_during_the_run_requires_overwrite(tmp_path):
    with pytest.raises(FileExistsError), open_result_directory(tmp_path, ["a"], False) as temporary:
        (temporary / "a").write_text("new")
        (tmp_path / "a").write_text("existing")
    assert (tmp_path / "a").read_text() == "existing" and "new" in read_contents(tmp_path).values()


def test_existing_file_without_a_replacement_is_renamed(tmp_path):
    def write_partial_result(overwrite):
        with open_result_directory(tmp_path, ["a.csv", "b"], overwrite) as temporary:
            (temporary / "b").write_text("new")
            (tmp_path / "a.csv").write_text("existing")

    with pytest.raises(FileExistsError):
        write_partial_result(False)
    assert (tmp_path / "a.csv").read_text() == "existing"
    with pytest.warns(FileWarning, match="has no a.csv. The earlier one is now .*a-old-"):
        write_partial_result(True)
    (preserved,) = tmp_path.glob("a*.csv")
    assert preserved.name != "a.csv" and preserved.read_text() == "existing"


def test_temporary_files_are_removed_only_after_their_process_ends(tmp_path):
    code = """
from pathlib import Path
from nnci._files import atomic_write_directory, atomic_write
directory = atomic_write_directory(Path(), ["model"], overwrite=True)
with directory as temporary, atomic_write("one.csv") as stream:
    (temporary / "model").write_text("rows")
    print(flush=True)
    input()
"""

    def write_both_outputs():
        write_result(tmp_path, "new")
        with atomic_write(tmp_path / "one.csv") as stream:
            stream.write(b"new")
        return read_contents(tmp_path)

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, **pipes) as process:
        process.stdout.readline()
        assert sorted(write_both_outputs().values()) == ["", "new", "new", "new", "new", "rows"]
        process.kill()
    assert write_both_outputs() == dict.fromkeys([*NAMES, "one.csv"], "new")


@pytest.mark.parametrize("dtype", [object, "string[pyarrow]"])
def test_formulas_are_escaped_and_numbers_are_not(dtype):
    formulas = ["=1+1", " =A1", "@SUM(A1)", "-1+A1", "+cmd", "\tx", "-1\n=2"]
    non_formulas = ["-1", "-0,25", "+1e-3", "-5%", "-", "a=b", ""]
    escaped = escape_formulas(pd.Series([*formulas, *non_formulas, None], dtype=dtype))
    assert escaped[:-1].tolist() == [*(f"'{cell}" for cell in formulas), *non_formulas]
    assert pd.isna(escaped.iloc[-1])

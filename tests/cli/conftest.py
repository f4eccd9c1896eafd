from types import SimpleNamespace

import pytest

from nnci.cli.app import run


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    """Return a function that runs ``nnci`` in this process, in an empty working directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, status=0):
        with pytest.raises(SystemExit) as exit_info:
            run([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        assert exit_info.value.code == status, err
        return SimpleNamespace(out=out, err=err)

    return run_command

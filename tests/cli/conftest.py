from types import SimpleNamespace

import pytest

from marfield.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run the command line in an empty folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return SimpleNamespace(out=out, err=err)

    return command


@pytest.fixture
def refused(run, tmp_path):
    """Run a command that must fail with one line and write nothing. Returns the line."""

    def command(*arguments):
        before = {path: path.read_bytes() for path in tmp_path.iterdir()}
        outcome = run(*arguments, status=1)
        assert outcome.out == "" and outcome.err.count("\n") == 1
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
        return outcome.err

    return command

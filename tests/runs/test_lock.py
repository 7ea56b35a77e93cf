import errno

import pytest

from tfpipe.errors import TfpipeError
from tfpipe.runs.folder import locked

fcntl = pytest.importorskip("fcntl")


def test_it_excludes_the_first_release_which_called_flock_itself(tmp_path):
    with (tmp_path / ".lock").open("ab") as file:
        with locked(tmp_path), pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(TfpipeError, match="another process"), locked(tmp_path):
            pass


def test_a_file_system_without_locks_is_named_with_the_cure(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(TfpipeError, match="--out") as caught, locked(tmp_path):
        pass
    assert str(tmp_path / ".lock") in str(caught.value)

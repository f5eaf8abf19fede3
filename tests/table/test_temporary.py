import os
import tempfile
from pathlib import Path

from headrace.table import temporary


def test_a_folder_that_a_kill_left_is_removed_and_no_other(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with temporary.temporary_folder() as used:
        left, foreign = Path(f"left{temporary._SUFFIX}"), Path("headrace-notes")
        for folder in (left, foreign):
            folder.mkdir()
            (folder / "rows").touch()
        Path(f"link{temporary._SUFFIX}").symlink_to(foreign)
        monkeypatch.setattr(os, "getpid", lambda: 0)  # as the next process
        with temporary.temporary_folder():
            assert (left.exists(), Path(used).exists()) == (False, True)
    assert (foreign / "rows").exists() and not Path(used).exists()

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import headrace

CHAINS = Path(__file__).with_name("chains.py")
CHECKERS = {
    "mypy": ["mypy", "--strict", "--follow-imports=silent", "--no-incremental"],
    "pyright": ["pyright", "--pythonpath", sys.executable],
}


@pytest.mark.parametrize("checker", CHECKERS)
def test_a_checker_follows_chains_and_rejects_mismatches(checker, monkeypatch):
    shutil.copy(CHAINS, "chains.py")
    Path("headrace").symlink_to(Path(headrace.__file__).parent)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")  # or it would look for a new version
    command = [sys.executable, "-m", *CHECKERS[checker], "chains.py"]
    said = subprocess.run(command, capture_output=True, text=True).stdout
    rejected = {int(n) for n in re.findall(r"chains\.py:(\d+)(?::\d+ -|:) error", said)}
    lines = enumerate(CHAINS.read_text().splitlines(), 1)
    assert rejected == {n for n, line in lines if line.endswith("# wrong")}, said

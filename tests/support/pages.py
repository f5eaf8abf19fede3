"""The code blocks of the manual and of the examples."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^ *```(.*?)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)

# These two would install, and run these very tests. So they are only asked whether they could.
_SHELL = f"""
make() {{ command make -n -C '{ROOT}' "$@" > /dev/null; }}
pip() {{ test "$1" = install; }}
"""


def blocks(text, language):
    return [code for own, code in BLOCK.findall(text) if own == language]


def copy_examples(monkeypatch):
    """Without what a run of them has left, and with this Python's commands on the PATH."""
    left = shutil.ignore_patterns("*.duckdb", "*.sqlite", "*.parquet", "rejects*.csv")
    shutil.copytree(ROOT / "examples", "examples", ignore=left)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def run_scripts(scripts):
    for script in scripts:
        subprocess.run(["sh", "-ec", _SHELL + script], check=True)

"""The workflow files in a folder and below it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from headrace.flow.errors import UsageError
from headrace.workflows.document import WorkflowError, read_text
from headrace.workflows.python_files import declares_workflow
from headrace.workflows.request import SUFFIXES

_OWN_KEY = re.compile(r"(?:^|[{,] *)[\"']?(?:steps?|schedule|inputs)[\"']? *:", re.MULTILINE)


def candidates(folder: Path) -> Iterator[Path]:
    """Names that begin with . or _ are left out, and so are virtual environments."""
    if not folder.is_dir():
        raise UsageError(f"there is no folder {folder}")
    for root, folders, files in os.walk(folder):
        if "pyvenv.cfg" in files:
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith((".", "_")))
        for name in sorted(files):
            if name.lower().endswith(SUFFIXES) and not name.startswith((".", "_")):
                yield Path(root, name)


def is_workflow(path: Path) -> bool:
    """A YAML file that cannot be read counts as one, so that it is reported."""
    is_python = path.suffix.lower() == ".py"
    with suppress(WorkflowError):
        text = read_text(path)
        return declares_workflow(text) if is_python else bool(_OWN_KEY.search(text))
    return not is_python


def workflow_files(folder: Path) -> list[Path]:
    return list(filter(is_workflow, candidates(folder)))

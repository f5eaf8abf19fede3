"""Looks into the bytes of a workbook, for what calamine does not tell."""

import re
import zipfile
from typing import IO

from headrace.connectors.files.source import Bytes


def parts_hold(data: Bytes, names: str, pattern: re.Pattern[bytes]) -> bool:
    """Whether it is an archive, and has the pattern in a part whose name matches `names`."""
    if not zipfile.is_zipfile(data.reader()):
        return False
    with zipfile.ZipFile(data.reader()) as archive:
        parts = [name for name in archive.namelist() if re.fullmatch(names, name)]
        return any(holds(archive.open(name), pattern) for name in parts)


def holds(file: IO[bytes], pattern: re.Pattern[bytes]) -> bool:
    with file:
        seen = b""
        while chunk := file.read(1 << 20):
            if pattern.search(seen := seen[-8192:] + chunk):
                return True
    return False

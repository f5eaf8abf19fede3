"""`only_new`: each file that is loaded leaves a bookmark, in the same commit as its rows."""

import hashlib
import json
from collections.abc import Iterator, Sequence

from headrace.connectors.contract import Mode
from headrace.connectors.files.source import Input, existing, is_special
from headrace.connectors.loading import receiving_load
from headrace.flow.errors import HeadraceError, UsageError


def new_among(files: Sequence[Input]) -> Iterator[Input]:
    load, writing = receiving_load("only_new")
    for file in files:
        if file.location.path is None or is_special(file.location.path):
            raise UsageError(f"only_new needs files, and {file.name} is a stream")
        path = existing(file.location).resolve()
        name, status = f"file {json.dumps(str(path))}", path.stat()
        before = json.loads(load.bookmark(name) or "{}")
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if before.get("stamp") == stamp:
            continue
        with path.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
        load.keep_bookmark(name, json.dumps({"stamp": stamp, "sha256": digest}))
        if before.get("sha256") == digest:
            continue
        if before and writing.mode is Mode.APPEND:
            raise HeadraceError(
                f"{file.name} has changed since it was loaded, and appending would repeat its "
                "rows. Merge by a key, or put the new rows in a new file and move this one away"
            )
        yield file

"""Documents in this process, for as long as it lasts."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from threading import Lock

from headrace.connectors.documents.contract import Documents, Store, StoreOptions, fresh
from headrace.connectors.location import Location
from headrace.flow.context import Context

_kept: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
_lock = Lock()


@contextmanager
def opened(location: Location, options: StoreOptions, context: Context) -> Iterator[Store]:
    with _lock:
        documents = _kept[location.text]
    yield _Memory(documents)


class _Memory(Store):
    def __init__(self, documents: dict[str, bytes]) -> None:
        self._documents = documents

    def put(self, documents: Documents) -> None:
        with _lock:
            self._documents.update(documents)

    def add(self, documents: Documents, *, all_or_none: bool) -> Collection[str]:
        with _lock:
            taken = self.get(documents)
            self._documents.update(fresh(documents, taken, all_or_none))
        return taken

    def get(self, keys: Collection[str]) -> Documents:
        return {key: self._documents[key] for key in keys if key in self._documents}

"""Replacing a file in one step, under its lock and with a receipt."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from headrace.connectors.contract import Loaded
from headrace.connectors.files.stores.store import Draft, Store
from headrace.connectors.receipts import replacing
from headrace.flow.context import Context


@contextmanager
def locked(store: Store, path: str, seconds: float, context: Context) -> Iterator["Commit"]:
    with store.locked(path, seconds, context) as draft:
        yield Commit(store, path, draft, context)


class Commit:
    def __init__(self, store: Store, path: str, draft: Draft, context: Context) -> None:
        self.draft, self._store, self._path, self._context = draft, store, path, context
        self.may_have_published = False
        self._look()
        # A killed run may not know whether it replaced the file.
        context.receipts.settle(store.url(path), self._stamp)

    def begin_with(self, content: bytes) -> None:
        """Make the file, which is absent, ahead of the draft."""
        with self._store.draft(self._path) as first:
            first.write(content)
            first.seal()
            first.commit(None)
        self._look()

    def publish(self, loaded: Loaded, just_before: Callable[[], None] = lambda: None) -> Loaded:
        name, after, context = self._store.url(self._path), self.draft.seal(), self._context
        context.checkpoint()
        with context.uninterrupted(), replacing(name, self._stamp, after, loaded, context):
            just_before()
            self.may_have_published = True
            self.draft.commit(self.replaced)
        return loaded

    def _look(self) -> None:
        self.replaced = self._store.entry(self._path)
        self._stamp = self._store.stamp(self.replaced) if self.replaced else "absent"

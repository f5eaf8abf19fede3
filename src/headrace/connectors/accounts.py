"""Whose bookmark it is. Other credentials may be a renewed token, or another account."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256
from operator import itemgetter
from typing import Any

from headrace.connectors.bookmarks import Bookmark
from headrace.connectors.contract import Mode
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.flow.seals import seal
from headrace.flow.secrets import may_be_secret, without_password

Setting = tuple[str, str]
"""The names that lead to a value, and its text."""


def settings_in(value: Any, place: str) -> Iterator[Setting]:
    """
    >>> list(settings_in({"db": {"ports": [1, 2], "user": None}}, "config"))
    [('config.db.ports', '1'), ('config.db.ports', '2')]
    """
    if isinstance(value, Mapping):
        for name, member in value.items():
            yield from settings_in(member, f"{place}.{name}")
    elif isinstance(value, list | tuple):
        for element in value:
            yield from settings_in(element, place)
    elif value is not None:
        yield place, str(value)


def is_column(place: str) -> bool:
    return place.endswith(("_keys", "replication_key"))


def grants_access(place: str, text: str) -> bool:
    return may_be_secret(place.rpartition(".")[2], text) and not is_column(place)


@dataclass(frozen=True)
class Account:
    name: str
    """A hash of all but the credentials. It names the bookmark, unless the user does."""
    credentials: list[Setting]

    @staticmethod
    def of(
        settings: Iterable[Setting], is_secret: Callable[[str, str], bool] = grants_access
    ) -> "Account":
        plain, credentials = [], []
        for place, text in sorted(settings, key=itemgetter(0)):
            shown = None if is_secret(place, text) else without_password(text)
            plain += [(place, shown)] * (shown is not None)
            credentials += [(place, text)] * (shown != text)
        return Account(sha256(json.dumps(plain).encode()).hexdigest()[:12], credentials)

    def seal(self, like: str | None = None) -> str:
        return seal(json.dumps(self.credentials), like) if self.credentials else ""


class OwnBookmark:
    """A bookmark that is not taken up with other credentials, unless the user has named it."""

    def __init__(self, bookmark: Bookmark, account: Account, *, is_named: bool) -> None:
        self._bookmark, self._account = bookmark, account
        self._stored = bookmark.read()
        sealed = self._stored.pop("account", None)
        self._seal = account.seal(sealed)
        self._is_own = is_named or sealed in (None, self._seal)

    def read(self, source: str, mode: Mode | None, context: Context) -> dict[str, Any]:
        if mode is Mode.REPLACE:
            return {}
        if self._is_own:
            return self._stored
        found = f"{self._bookmark.load.name} was last loaded from {source} with other credentials"
        remedy = (
            f"If it is the same account, set bookmark={self._account.name} to go on from there, "
            "now and after any new token. If it is another, set bookmark to a name of your own"
        )
        if mode is not Mode.MERGE:
            raise HeadraceError(f"{found}, so an append could miss or double rows. {remedy}")
        context.notice(f"{found}, so all is read again. {remedy}")
        return {}

    def keep(self, value: dict[str, Any]) -> None:
        self._bookmark.keep({**value, "account": self._seal})

    def renewed(self, account: Account) -> None:
        """The source has itself replaced its credentials, so the account is the same."""
        if account != self._account:
            self._seal = account.seal()

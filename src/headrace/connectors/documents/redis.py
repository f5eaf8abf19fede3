"""A string in Redis for each document, under `table:key`."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import compress
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from headrace.connectors import silence
from headrace.connectors.documents.contract import Documents, RedisOptions, Store
from headrace.connectors.location import Location
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError

# Whole, since Redis runs nothing else meanwhile. It gives 1 for each key that was taken.
_ADD = """
local taken, any = {}, false
for n, key in ipairs(KEYS) do
    taken[n] = redis.call('EXISTS', key)
    any = any or taken[n] == 1
end
if not (any and ARGV[#ARGV] == '1') then
    for n, key in ipairs(KEYS) do
        if taken[n] == 0 then redis.call('SET', key, ARGV[n]) end
    end
end
return taken
"""


@contextmanager
def opened(location: Location, options: RedisOptions, context: Context) -> Iterator[Store]:
    number = urlsplit(location.text).path.removeprefix("/")
    if number and not number.isdecimal():  # the client would take database 0
        raise UsageError(f"{location} must end in the number of a database, or in none")
    try:
        # No retry: after a lost answer, `add` would take its own keys for repeats.
        waits = dict.fromkeys(["socket_timeout", "socket_connect_timeout"], silence.SECONDS)
        with redis.Redis.from_url(location.text, retry=Retry(NoBackoff(), 0), **waits) as client:
            yield _Redis(client, f"{options.table}:")
    except redis.RedisError as error:
        raise HeadraceError(f"{location}: {error}") from error


class _Redis(Store):
    def __init__(self, client: Any, prefix: str) -> None:
        self._client, self._prefix = client, prefix

    def put(self, documents: Documents) -> None:
        self._client.mset(dict(zip(self._names(documents), documents.values(), strict=True)))

    def add(self, documents: Documents, *, all_or_none: bool) -> Collection[str]:
        arguments = [*self._names(documents), *documents.values(), int(all_or_none)]
        return list(compress(documents, self._client.eval(_ADD, len(documents), *arguments)))

    def get(self, keys: Collection[str]) -> Documents:
        found = zip(keys, self._client.mget(self._names(keys)), strict=True)
        return {key: document for key, document in found if document is not None}

    def _names(self, keys: Collection[str]) -> list[bytes]:
        return [(self._prefix + key).encode() for key in keys]

"""A slice's result as the store has it: pickled, with a stand-in for each secret."""

import pickle
from functools import lru_cache
from typing import Any

from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError, explain
from headrace.flow.seals import seal

# A shorter one would be found all over, and each find grows to the size of a stand-in.
_SHORTEST_SECRET = 4
_sealed = lru_cache(256)(seal)


def packed(result: object, context: Context) -> bytes:
    try:
        data = pickle.dumps(result)
    except Exception as error:
        raise UsageError(
            f"a checkpoint keeps each result for a later run, and cannot pickle this one: "
            f"{explain(error)}. Return plain data or None"
        ) from None
    stand_ins = []
    for secret in _secrets(context):
        if _raw(secret) in data:
            stand_ins.append(_sealed(secret, None))
            data = data.replace(_raw(secret), _raw(stand_ins[-1]))
    return pickle.dumps((stand_ins, data))


def unpacked(kept: bytes, context: Context) -> Any:
    stand_ins, data = pickle.loads(kept)
    for stand_in in reversed(stand_ins):
        secret = next((s for s in _secrets(context) if _sealed(s, stand_in) == stand_in), None)
        if secret is None:
            raise HeadraceError("it held a secret that this run does not have")
        data = data.replace(_raw(stand_in), _raw(secret))
    return pickle.loads(data)


def _secrets(context: Context) -> list[str]:
    known = context.session.environment_secrets | context.secrets
    return sorted((text for text in known if len(text) >= _SHORTEST_SECRET), key=len, reverse=True)


def _raw(text: str) -> bytes:
    return text.encode(errors="surrogatepass")  # as pickle has it

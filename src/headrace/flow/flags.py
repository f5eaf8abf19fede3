"""The words for true and false, wherever an option or an input is given as text."""

_FLAGS = dict.fromkeys(["true", "yes", "on", "1"], True)
_FLAGS |= dict.fromkeys(["false", "no", "off", "0"], False)


def flag_of(text: str) -> bool:
    """
    >>> flag_of("Yes"), flag_of("0")
    (True, False)
    """
    if text.lower() not in _FLAGS:
        raise ValueError(f"{text!r} is neither true nor false")
    return _FLAGS[text.lower()]

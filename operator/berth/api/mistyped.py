"""msgspec's complaints, which it gives only as text, as a field and a cause."""

import re
from typing import NamedTuple

import msgspec

_AT = re.compile(r"(?P<cause>.*?)(?: - at (?:`key` in )?`\$\.?(?P<field>.*)`)?", re.DOTALL)
_TYPES = {
    "str": "a string",
    "int": "a whole number",
    "bool": "true or false",
    "array": "a list",
    "object": "a map",
}


class Mistyped(NamedTuple):
    # Empty for the whole value.
    field: str
    cause: str
    # The type that was wanted, in words, where the fault is a value of another.
    expected: str = ""


def mistyped(error: msgspec.ValidationError) -> Mistyped:
    found = _AT.fullmatch(str(error))
    assert found is not None
    field, cause = (found["field"] or "").removesuffix("[...]"), found["cause"]
    if missing := re.fullmatch("Object missing required field `(.*)`", cause):
        return Mistyped(f"{field}.{missing[1]}".lstrip("."), "is required")
    expected = re.match(r"Expected `(\w+)", cause)
    words = re.sub("`([^`]*)`", lambda word: _TYPES.get(word[1], word[1]), cause)
    return Mistyped(field, words[0].lower() + words[1:], _TYPES.get(expected[1], "") if expected else "")

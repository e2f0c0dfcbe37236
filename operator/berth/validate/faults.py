"""What a check finds, before it is given its file and line."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

import msgspec

from berth.api.mistyped import mistyped
from berth.errors import InvalidField
from berth.manifests import FieldPath, field_name


class Fault(NamedTuple):
    field: str
    cause: str
    # A warning: it can be applied, and probably doesn't do what was meant.
    mild: bool = False

    @classmethod
    def at(cls, path: FieldPath, cause: str, *, mild: bool = False) -> "Fault":
        return cls(field_name(path), cause, mild)

    @classmethod
    def of(cls, error: InvalidField, *, otherwise: str = "spec", mild: bool = False) -> "Fault":
        if error.metadata_path:
            return cls.at(error.metadata_path, error.cause, mild=mild)
        # A fault in another object, such as a job's runtime, has no line in this one.
        here = error.field and " " not in error.field
        return cls(error.field, error.cause, mild) if here else cls(otherwise, str(error), mild)

    @classmethod
    def mistyped(cls, error: msgspec.ValidationError) -> "Fault":
        field, cause, expected = mistyped(error)
        return cls(field, f"must be {expected}" if expected else cause)

    def under(self, path: FieldPath) -> "Fault":
        return self._replace(field=".".join(filter(None, (field_name(path), self.field))))


def suggestion(word: str, known: Iterable[str]) -> str:
    """Only the part after a prefix counts, or every key under berth.dev/ would be close to every other."""
    by_name = {each.rpartition("/")[2].lower(): each for each in known}
    close = get_close_matches(word.rpartition("/")[2].lower(), by_name, n=1, cutoff=0.7)
    return f"; did you mean {by_name[close[0]]}?" if close else ""

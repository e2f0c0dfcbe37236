"""Reading specs and statuses, with errors that name the field and the cause in plain words."""

import copy
from collections.abc import Mapping
from functools import cache, reduce
from operator import getitem
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from berth.api.kinds.base import MANIFEST, Model, SpecT, StatusT, UnknownField
from berth.errors import InvalidField

ModelT = TypeVar("ModelT", bound=Model)

_CAUSES = {
    "missing": "is required",
    "int_type": "must be a whole number",
    "bool_type": "must be true or false",
    "float_type": "must be a number",
    "finite_number": "must be a number",
    "string_type": "must be a string",
    "list_type": "must be a list",
    "tuple_type": "must be a list",
    "dict_type": "must be a map",
    "model_type": "must be a map",
    "literal_error": "must be {expected}",
    "enum": "must be {expected}",
    "greater_than_equal": "must be at least {ge:.10g}",
    "less_than_equal": "must be at most {le:.10g}",
    "string_too_long": "must have at most {max_length} characters",
    "too_long": "must have at most {max_length} entries",
    "too_short": "must not be empty",
    "value_error": "{error}",
}
# An unknown field hides the faults beside it, so each takes another pass.
_MOST_PASSES = 32


def parse_spec(model: type[SpecT], raw: Mapping[str, Any] | None) -> SpecT:
    """Raises InvalidField for the first fault. Unknown fields are faults: Berth ignores no constraint."""
    return _parse(model, raw, "spec", MANIFEST)


def spec_faults(model: type[SpecT], raw: object) -> list[InvalidField]:
    """Every fault that `parse_spec` could raise. A rule over several fields waits until each is valid."""
    spec = {} if raw is None else copy.deepcopy(raw)
    faults: dict[str, InvalidField] = {}
    for _ in range(_MOST_PASSES):
        try:
            model.model_validate(spec, context=MANIFEST)
            break
        except ValidationError as failure:
            errors = failure.errors()
        # A list whose items are all faulty is reported as empty, too.
        around = {each["loc"][:end] for each in errors for end in range(len(each["loc"]))}
        explained = (_explain("spec", each) for each in errors if each["loc"] not in around)
        faults |= {str(fault): fault for fault in explained}
        if not sum(_drop_unknown(spec, each) for each in errors):
            break
    return list(faults.values())


def _drop_unknown(spec: Any, error: ErrorDetails) -> bool:
    inner = error.get("ctx", {}).get("error")
    if not isinstance(inner, UnknownField):
        return False
    del reduce(getitem, error["loc"], spec)[inner.field]
    return True


def value_fault(field_type: Any, value: object) -> str:
    """Why the value is not of one of the types in `fields`; empty if it is."""
    try:
        _adapter(field_type).validate_python(value)
    except ValidationError as error:
        return _explain("", error.errors()[0]).cause
    return ""


def check_value(field: str, field_type: Any, value: str) -> str:
    """Returns the value, or raises its fault as an InvalidField."""
    if cause := value_fault(field_type, value):
        raise InvalidField(field, cause)
    return value


@cache
def _adapter(field_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(field_type)


def parse_status(model: type[StatusT], raw: Mapping[str, Any] | None) -> StatusT:
    """Unknown fields are ignored, since a later Berth may have written them."""
    return _parse(model, raw, "status", None)


def _parse(model: type[ModelT], raw: object, root: str, context: str | None) -> ModelT:
    try:
        return model.model_validate({} if raw is None else raw, context=context)
    except ValidationError as error:
        raise _explain(root, error.errors()[0]) from None


def _explain(root: str, error: ErrorDetails) -> InvalidField:
    field = root + "".join(_step(part) for part in error["loc"] if part != "[key]")
    if isinstance(inner := error.get("ctx", {}).get("error"), InvalidField):
        return InvalidField(field + _step(inner.field), inner.cause)
    return InvalidField(field, cause_of(error))


def cause_of(error: ErrorDetails) -> str:
    """One of pydantic's errors in plain words, with the value that was given."""
    wording = _CAUSES.get(error["type"])
    cause = wording.format(**error.get("ctx", {})) if wording else error["msg"]
    value = error["input"]
    return f"{cause} (got {value!r:.70})" if isinstance(value, str | int | float) else cause


def _step(part: int | str) -> str:
    if isinstance(part, str) and part.isidentifier():
        return f".{part}"
    return f"[{part}]" if str(part).isprintable() else f"[{part!r}]"

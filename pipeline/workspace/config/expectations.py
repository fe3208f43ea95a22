"""Says in plain words what a setting expected, when pydantic has refused its value."""

import re
from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError, ValidatorFunctionWrapHandler, WrapValidator
from pydantic_core import ErrorDetails, PydanticCustomError

from headrace_common.errors import suggestion

_BY_ERROR_TYPE = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "string": "text",
    "model": "a block of settings",
    "dict": "a block of settings",
    "tuple": "a list",
    "list": "a list",
}
_LIMITS = {
    "greater_than": "a number greater than {gt:g}",
    "greater_than_equal": "a number of at least {ge:g}",
    "less_than": "a number less than {lt:g}",
    "less_than_equal": "a number of at most {le:g}",
}


def expecting(description: str) -> WrapValidator:
    """Returns an annotation that words every refusal as "expected <description>, got …"."""

    def validate(given: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(given)
        except ValidationError:
            raise PydanticCustomError("expected", "{what}", {"what": description}) from None

    return WrapValidator(validate)


def problem_with(alternatives: list[ErrorDetails], known_keys: list[str]) -> str:
    """Words the problem with one value. A union has an error for each of its members."""
    details = alternatives[0]
    kind, given = details["type"], details["input"]
    if kind == "extra_forbidden":
        return f"is not a setting. {suggestion(str(details['loc'][-1]), known_keys)}"
    if kind == "missing":
        return "is required."
    for own in (str(each["ctx"]["error"]) for each in alternatives if _is_own(each)):
        # The value has this member's form, so the other members are beside the point.
        if len(alternatives) == 1 or not own.startswith("expected "):
            return f"{own}."
    shown = f'"{given}"' if isinstance(given, str) else f"a {type(given).__name__}"
    shown = shown.replace("a dict", "a block of settings")
    if kind == "literal_error" and len(alternatives) == 1:
        return f"cannot be {shown}. {suggestion(str(given), _choices(details))}"
    return f"expected {_any_of(p for each in alternatives for p in _expected(each))}, got {shown}."


def _is_own(details: ErrorDetails) -> bool:
    """Returns whether a validator of a setting wrote the message, rather than pydantic."""
    return details["type"] == "value_error"


def _choices(details: ErrorDetails) -> list[str]:
    return details["ctx"]["expected"].replace(" or ", ", ")[1:-1].split("', '")


def _expected(details: ErrorDetails) -> list[str]:
    kind, context = details["type"], details.get("ctx", {})
    if _is_own(details):
        return str(context["error"]).removeprefix("expected ").split(", got ")[0].split(", or ")
    if kind == "literal_error":
        return [f'"{choice}"' for choice in _choices(details)]
    if kind in _LIMITS and all(isinstance(limit, int | float) for limit in context.values()):
        return [_LIMITS[kind].format(**context)]
    if kind == "string_pattern_mismatch":
        is_name = context["pattern"].startswith("^[A-Za-z0-9]")
        other = f"text that matches {context['pattern']}"
        return ["a name of ASCII letters, digits, _, - and ." if is_name else other]
    if kind in ("too_short", "string_too_short") and context["min_length"] == 1:
        return ["at least one item" if kind == "too_short" else "text that is not empty"]
    if kind.endswith(("_type", "_parsing")) and kind.partition("_")[0] in _BY_ERROR_TYPE:
        return [_BY_ERROR_TYPE[kind.partition("_")[0]]]
    return [re.sub(r"^\w+ should (be|have) ", "", details["msg"])]


def _any_of(phrases: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(phrases))
    if "a number" in distinct and any(phrase.startswith("a number ") for phrase in distinct):
        distinct.remove("a number")
    if "a number" in distinct and "a whole number" in distinct:
        distinct.remove("a whole number")
    return " or ".join(filter(None, [", ".join(distinct[:-1]), distinct[-1]]))

"""Pydantic's findings in plain English, for arguments, manifests and settings alike."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, cast

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from crystal_host.errors import InvalidValues, ToolError, suggest
from crystal_host.util.text import one_line

Model = TypeVar("Model", bound=BaseModel)
Location = Sequence[str | int]

MAX_REPORTED = 5

# No template repeats the value: it may be huge, or a secret.
_TEMPLATES = {
    "missing": "is required",
    "string_too_long": "exceeds {max_length} characters",
    "string_too_short": "needs at least {min_length} characters",
    "string_pattern_mismatch": "must match {pattern}",
    "too_long": "exceeds {max_length} items",
    "too_short": "needs at least {min_length} item(s)",
    "value_error": "{error}",
    "model_type": "must be an object",
    "dict_type": "must be an object",
    "bool_type": "must be true or false",
    "tuple_type": "must be a list",
}


def parse_settings(
    model: type[Model], value: Any, source: object = None, at: Location = ()
) -> Model:
    """Validate `value`, found in the file `source` under the keys `at`, or raise HostError."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        found = error.errors(include_url=False)[:MAX_REPORTED]
        text = " ".join(dict.fromkeys(_explain(detail, model, value, at) for detail in found))
        problems = [(detail["loc"], _problem(detail)) for detail in found]
        raise InvalidValues(f"{source}: {text}" if source else text, problems) from None


def refuse_unknown(arguments: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    if unknown := [name for name in arguments if name not in known]:
        names = ", ".join(f"'{one_line(name, 64)}'" for name in unknown[:10])
        raise ToolError(
            f"Unknown argument{'s' if len(unknown) > 1 else ''} {names}."
            f"{suggest(unknown[0], known)} This tool takes: {', '.join(known) or 'no arguments'}."
        )


def dotted(location: Location) -> str:
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)
    return one_line(path.removeprefix("."), 100)


def _explain(detail: ErrorDetails, model: type[BaseModel], value: Any, at: Location) -> str:
    kind, location = detail["type"], detail["loc"]
    name = dotted([*at, *_without_union_tags(location, value, kind == "missing")])
    if kind == "extra_forbidden":
        known = _keys(model, location[:-1])
        hint = suggest(str(location[-1]), known) or " Remove it."
        return f"Unknown key '{name}'.{hint}" + (f" Known: {', '.join(known)}." if known else "")
    return f"{name} {_problem(detail)}.".lstrip()


def _problem(detail: ErrorDetails) -> str:
    kind, facts = detail["type"], detail.get("ctx", {})
    if kind in ("too_long", "too_short") and isinstance(detail["input"], str):
        kind = f"string_{kind}"
    if kind == "string_too_short" and facts["min_length"] == 1:
        problem = "is required and must not be blank"
    elif kind in _TEMPLATES:
        problem = _TEMPLATES[kind].format_map(facts)
    else:
        problem = detail["msg"].replace("Input should", "must").partition(", unable to")[0]
    return problem.rstrip(".")


def _without_union_tags(location: Location, value: Any, missing: bool) -> Location:
    """Pydantic puts the name of each union member that it tried among the real keys."""
    steps: list[str | int] = []
    for number, step in enumerate(location, 1):
        keys = range(len(value)) if isinstance(value, list) else value
        if isinstance(value, dict | list) and step in keys:
            value = cast(Any, value)[step]
        elif steps and not (missing and number == len(location)):
            continue
        steps.append(step)
    return steps


def _keys(model: Any, location: Location) -> list[str]:
    declared = getattr(model, "model_fields", {})
    fields = {field.alias or name: field.annotation for name, field in declared.items()}
    return _keys(fields.get(location[0]), location[1:]) if location else list(fields)

"""Checking arguments against a JSON Schema, with messages that never repeat a value."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from crystal_host.call.arguments import refuse_unknown
from crystal_host.errors import ToolError
from crystal_host.util.text import one_line
from crystal_host.util.validation import MAX_REPORTED, dotted

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator


class SchemaValidator:
    """A schema that is not valid itself accepts everything. References are never fetched."""

    def __init__(self, tool: str, schema: dict[str, Any], fix: str = "") -> None:
        """`fix` says what to do about a reference that cannot be followed."""
        self._tool, self._schema, self._fix = tool, schema, fix

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments unchanged, or raise ToolError."""
        problems: list[str] = []
        for error in self._errors(arguments):
            closed = error.validator == "additionalProperties" and not error.path
            if closed and "patternProperties" not in self._schema:
                refuse_unknown(arguments, self._schema.get("properties", {}))
            # jsonschema quotes the value, which may be huge or a secret.
            message = error.message.replace(repr(error.instance), "the value", 1)
            where = dotted(list(error.absolute_path))
            problems.append(one_line(f"{where}: {message}." if where else f"{message}.", 300))
            if len(problems) == MAX_REPORTED:
                break
        if problems:
            raise ToolError(" ".join(problems))
        return arguments

    def accepts(self, value: Any) -> bool:
        return next(self._errors(value), None) is None

    def _errors(self, value: Any) -> "Iterator[ValidationError]":
        from referencing.exceptions import Unresolvable

        try:
            yield from self._validator.iter_errors(value) if self._validator else ()
        except RecursionError:
            raise self._unusable("refers to itself without end") from None
        except Unresolvable as error:
            missing = one_line(error.ref, 100)
            raise self._unusable(f"refers to '{missing}', which it lacks") from None

    def _unusable(self, fault: str) -> ToolError:
        return ToolError(f"The schema of '{self._tool}' {fault}. {self._fix}".rstrip())

    @cached_property
    def _validator(self) -> "Validator | None":
        from jsonschema import Draft202012Validator, SchemaError, validators
        from referencing import Registry

        if not isinstance(self._schema.get("$schema", ""), str):
            return None
        try:
            kind = validators.validator_for(self._schema, default=Draft202012Validator)
            kind.check_schema(self._schema)
        except (SchemaError, ValueError):
            # Crystal Code takes any object as a schema, and its sets must still run.
            return None
        # An empty registry keeps jsonschema from fetching references.
        return kind(self._schema, registry=Registry())

"""Rewriting a JSON Schema into the plain subset that every MCP client can use.

The result is only what clients are shown. Arguments are checked against the original.
"""

import math
from typing import Any
from urllib.parse import unquote

from crystal_host.errors import HostError

Schema = dict[str, Any]

MAX_NODES = 5_000

# One keyword of the wrong type can make a client drop every tool.
_KEPT: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("description", "format", "pattern"), (str,)),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), (int,)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), (int, float)),
    "default": (str, int, float, bool, list, dict),
}
_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
# A union is shown as one of its types: the one that can best express the others' values.
_PREFERENCE = ("string", "array", "object", "number", "integer", "boolean")


def portable(schema: Schema) -> Schema:
    """No references or unions; a type on every property, and `items` on every array."""
    flat = _Flattener(schema).flatten({**schema, "type": "object"}, ())
    flat.pop("description", None)
    return {"properties": {}, **flat}


def finite(value: Any) -> bool:
    """Whether a JSON-like value is free of NaN and infinity, which JSON cannot carry."""
    if isinstance(value, dict | list):
        return all(map(finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)


class _Flattener:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._nodes = 0

    def flatten(self, node: Any, inside: tuple[str, ...]) -> Schema:
        node, inside = self._expand(node, inside)
        flat: Schema = {"type": _type_of(node)}
        for key, types in _KEPT.items():
            if type(node.get(key)) in types and finite(node[key]):
                flat[key] = node[key]
        if values := [value for value in _list(node.get("enum")) if _fits(value, flat["type"])]:
            flat["enum"] = [value for at, value in enumerate(values) if value not in values[:at]]
        if flat["type"] == "array":
            items = node.get("items") or node.get("prefixItems")
            # A tuple's members are shown as their union.
            items = {"anyOf": items} if isinstance(items, list) else items
            flat["items"] = self.flatten(items, inside)
        elif flat["type"] == "object":
            if properties := _mapping(node.get("properties")):
                flat["properties"] = {
                    name: self.flatten(value, inside) for name, value in properties.items()
                }
            if required := [name for name in properties if name in _list(node.get("required"))]:
                flat["required"] = required
            if node.get("additionalProperties") is False:
                flat["additionalProperties"] = False
        return flat

    def _expand(self, node: Any, inside: tuple[str, ...]) -> tuple[Schema, tuple[str, ...]]:
        """Fold references and combinations into one schema; `inside` lists the open references."""
        self._nodes += 1
        if self._nodes > MAX_NODES:
            raise HostError(f"it expands to more than {MAX_NODES:,} parts. Simplify it.")
        node = dict(_mapping(node))
        if "const" in node:
            node["enum"] = [node.pop("const")]
        parts = _list(node.pop("allOf", None))
        if isinstance(reference := node.pop("$ref", None), str):
            recursive = reference in inside
            parts = [{"type": "object"} if recursive else self._resolve(reference), *parts]
            inside = (*inside, reference)
        expanded = [self._expand(part, inside) for part in parts]
        choices = _list(node.pop("anyOf", None)) + _list(node.pop("oneOf", None))
        options = [self._expand(choice, inside) for choice in choices]
        for part, _ in expanded:
            node = _merge(part, node)
        node = _merge(_choose([option for option, _ in options], node.get("type")), node)
        opened = (reference for _, nested in expanded + options for reference in nested)
        return node, tuple(dict.fromkeys((*inside, *opened)))

    def _resolve(self, reference: str) -> Any:
        if not reference.startswith("#"):
            raise HostError(f"it refers to {reference}. Copy that definition into the schema.")
        target: Any = self._root
        for step in unquote(reference).split("/")[1:]:
            if isinstance(target, list):
                target = {str(at): item for at, item in enumerate(target)}
            target = _mapping(target).get(step.replace("~1", "/").replace("~0", "~"))
        if target is None:
            raise HostError(f"it refers to {reference}, which it does not define.")
        return target


def _choose(options: list[Schema], wanted: Any) -> Schema:
    """One schema to stand for a union."""
    options = [option for option in options if option.get("type") != "null"]
    if not options:
        return {}
    kind = wanted if wanted in _PREFERENCE else min(map(_type_of, options), key=_PREFERENCE.index)
    alike = [option for option in options if _type_of({"type": kind, **option}) == kind]
    if len(alike) == 1:
        return alike[0]
    chosen: Schema = {"type": kind}
    if alike and all("enum" in option for option in alike):
        chosen["enum"] = [value for option in alike for value in _list(option["enum"])]
    for option in alike:
        shape: Schema = {key: option[key] for key in ("properties", "items") if key in option}
        chosen = _merge(chosen, shape)
    return chosen


def _merge(base: Schema, over: Schema) -> Schema:
    return {
        **base,
        **over,
        "properties": _mapping(base.get("properties")) | _mapping(over.get("properties")),
        "required": [*_list(base.get("required")), *_list(over.get("required"))],
    }


def _type_of(node: Schema) -> str:
    declared = node.get("type")
    names = declared if isinstance(declared, list) else [declared]
    if named := next((name for name in _PREFERENCE if name in names), None):
        return named
    values = [value for value in _list(node.get("enum")) if value is not None]
    if values:
        return min(map(_type_name, values), key=_PREFERENCE.index)
    return "object" if node.get("properties") else "array" if "items" in node else "string"


def _type_name(value: Any) -> str:
    return _TYPE_NAMES.get(type(value), "string")


def _fits(value: Any, kind: str) -> bool:
    name = _type_name(value)
    return value is not None and finite(value) and kind in (name, name.replace("integer", "number"))


def _mapping(value: Any) -> Schema:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []

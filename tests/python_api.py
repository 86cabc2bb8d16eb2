"""Describes the exported Python names, and says which changes to them would break a caller.

To pin a release, run this file with that release's packages first on the path:

    mkdir old && git archive RELEASE | tar -x -C old
    PYTHONPATH=old/host:old/toolsets python tests/python_api.py > tests/fixtures/python-api-X.json

Annotations and the module that defines a name are not pinned: no running program needs them.
"""

import ast
import dataclasses
import inspect
import json
import sys
import textwrap
from inspect import Parameter
from types import ModuleType
from typing import Annotated, Literal, get_args, get_origin

from pydantic import BaseModel, TypeAdapter

PROTOCOLS = ("__enter__", "__exit__", "__call__", "__iter__", "__len__", "__getitem__", "__bool__")
EITHER = Parameter.POSITIONAL_OR_KEYWORD.description
BY_POSITION = (Parameter.POSITIONAL_ONLY.description, EITHER)
VARIADIC = (Parameter.VAR_POSITIONAL.description, Parameter.VAR_KEYWORD.description)
OBJECT = "<an object>"


def describe(*packages):
    """The facts about each exported name and member, under its dotted name."""
    exports = {
        f"{package.__name__}.{name}": getattr(package, name)
        for package in packages
        for name in package.__all__
        if hasattr(package, name)
    }
    for path, module in list(exports.items()):
        if isinstance(module, ModuleType):
            exports |= {f"{path}.{name}": getattr(module, name) for name in public(vars(module))}
    described = {}
    for path, value in exports.items():
        described[path] = facts_of(value, exports.values())
        if inspect.isclass(value):
            described |= {f"{path}.{name}": facts for name, facts in members(value).items()}
    return described


def pin(*packages):
    """Like `describe`, without the names that an exported module merely imports."""
    imported = tuple(
        f"{package.__name__}.{name}.{alias.asname or alias.name}."
        for package in packages
        for name in package.__all__
        if isinstance(module := getattr(package, name), ModuleType)
        for node in syntax(module)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    )
    described = describe(*packages)
    return {path: facts for path, facts in described.items() if not f"{path}.".startswith(imported)}


def public(names):
    return [name for name in names if not name.startswith("_") or name in PROTOCOLS]


def syntax(source):
    try:
        return list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(source)))))
    except (OSError, TypeError):
        return []


def facts_of(value, exported):
    if isinstance(value, ModuleType):
        return {"is": "a module"}
    if get_origin(value) is Literal:
        return {"is": "a type", "choices": list(get_args(value))}
    if get_origin(value) is Annotated:
        return {"is": "a type", "schema": TypeAdapter(value).json_schema()}
    if get_origin(value):
        return {"is": "a type"}
    if inspect.isclass(value):
        return class_facts(value, exported)
    if inspect.isroutine(value):
        return function_facts(value)
    return {"is": "a value", "value": shown(value)}


def class_facts(cls, exported):
    bases = [
        base.__name__
        for base in cls.__mro__[1:-1]
        if base.__module__ == "builtins" or any(base is known for known in (*exported, BaseModel))
    ]
    facts = {"is": "a class", "bases": bases, "parameters": parameters(cls)}
    facts["allows"] = ["hashing"] if cls.__hash__ else []
    if dataclasses.is_dataclass(cls):
        facts["allows"].append("dataclasses.replace")
        if not cls.__dataclass_params__.frozen:
            facts["allows"].append("assigning to fields")
    if issubclass(cls, tuple):
        # A longer tuple breaks the callers that unpack it.
        facts["length"] = len(cls._fields)
    return facts


def function_facts(function, skip=0):
    kind = "an async function" if inspect.iscoroutinefunction(function) else "a function"
    return {"is": kind, "parameters": parameters(function)[skip:]}


def parameters(function):
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:
        # An exception with no constructor of its own takes any arguments.
        found = [Parameter("args", Parameter.VAR_POSITIONAL)]
    return [
        {"name": parameter.name, "kind": parameter.kind.description}
        | ({} if parameter.default is Parameter.empty else {"default": shown(parameter.default)})
        for parameter in found
    ]


def shown(value):
    """Plain data as text. Other objects have no text that stays the same from run to run."""
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(shown, value)))}}}"
    try:
        ast.literal_eval(repr(value))
    except (ValueError, SyntaxError):
        return OBJECT
    return repr(value)


def members(cls):
    """A caller reads a field, a property and what `__init__` sets alike: all are attributes."""
    project = cls.__module__.partition("_")[0]
    attributes, found = [*getattr(cls, "model_fields", ())], {}
    if dataclasses.is_dataclass(cls):
        attributes += [field.name for field in dataclasses.fields(cls)]
    for owner in reversed([base for base in cls.__mro__ if base.__module__.startswith(project)]):
        attributes += [
            node.attr
            for node in syntax(owner)
            if isinstance(node, ast.Attribute)
            and isinstance(node.ctx, ast.Store)
            and ast.unparse(node.value) == "self"
        ]
        for name in public(vars(owner)):
            member = vars(owner)[name]
            if isinstance(member, classmethod | staticmethod):
                found[name] = function_facts(getattr(owner, name))
                found[name]["allows"] = ["a call on the class"]
            elif callable(member):
                found[name] = function_facts(member, skip=1)
            elif name != "model_config":
                found[name] = {"is": "an attribute"}
    return found | {name: {"is": "an attribute"} for name in public(attributes)}


def breaks(pinned, now):
    """One line for each difference that could break a caller."""
    return [
        f"{path}: {problem}"
        for path, facts in pinned.items()
        for problem in (changes(facts, now[path]) if path in now else ["is gone"])
    ]


def changes(old, new):
    if old["is"] != new["is"]:
        yield f"was {old['is']}, is {new['is']}"
        return
    for fact in ("value", "schema", "length"):
        if fact in old and old[fact] != new.get(fact):
            yield f"its {fact} was {old[fact]}, is {new.get(fact)}"
    for fact, verb in (("bases", "inherits from"), ("choices", "offers"), ("allows", "allows")):
        for lost in old.get(fact, []):
            if lost not in new.get(fact, []):
                yield f"no longer {verb} {lost}"
    yield from parameter_changes(old.get("parameters", []), new.get("parameters", []))


def parameter_changes(old, new):
    before, after = by_key(old), by_key(new)
    for key, was in before.items():
        name, now = was["name"], after.get(key)
        if now is None and was["kind"] == Parameter.POSITIONAL_ONLY.description:
            now = next((widened for widened in after.values() if widened["at"] == key), None)
        if now is None:
            yield f"parameter {name} is gone"
            continue
        now["known"] = True
        if now["kind"] not in (was["kind"], EITHER):
            yield f"parameter {name} was {was['kind']}, is {now['kind']}"
        elif was["at"] is not None and was["at"] != now["at"]:
            yield f"parameter {name} moved from position {was['at']} to {now['at']}"
        if "default" in was and "default" not in now:
            yield f"parameter {name} lost its default"
        elif "default" in was and was["default"] != now["default"]:
            yield f"the default of {name} was {was['default']}, is {now['default']}"
    for added in after.values():
        if not ("known" in added or "default" in added or added["kind"] in VARIADIC):
            yield f"parameter {added['name']} is new and required"


def by_key(described):
    """Parameters by what a caller knows them by: a name, a position, or being `*` or `**`."""
    keyed = {}
    for position, parameter in enumerate(described, 1):
        kind, key = parameter["kind"], parameter["name"]
        if kind in VARIADIC:
            key = kind
        elif kind == Parameter.POSITIONAL_ONLY.description:
            key = position
        has_position = kind in (*BY_POSITION, Parameter.VAR_POSITIONAL.description)
        keyed[key] = parameter | {"at": position if has_position else None}
    return keyed


if __name__ == "__main__":
    import crystal_host
    import crystal_records

    print(f"Pinning {crystal_host.__path__[0]} and {crystal_records.__path__[0]}", file=sys.stderr)
    pinned = sorted(pin(crystal_host, crystal_records).items())
    lines = [f"{json.dumps(path)}: {json.dumps(facts)}" for path, facts in pinned]
    print("{", ",\n".join(lines), "}", sep="\n")

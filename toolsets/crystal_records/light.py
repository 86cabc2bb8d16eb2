"""Stand-ins for `dataclass(frozen=True)` and `re.compile`, for the modules that a hook imports.

A hook is a new process at every prompt. Importing `dataclasses`, and compiling patterns that it
never uses, would take it longer than its search does.
"""

import re
from typing import Any, ClassVar, NoReturn, Self, cast, dataclass_transform


def lazy_pattern(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Compiled when one of its methods is first used."""
    return cast("re.Pattern[str]", _LazyPattern(pattern, flags))


class _LazyPattern:
    def __init__(self, pattern: str, flags: int) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        method = getattr(re.compile(self.pattern, self._flags), name)
        setattr(self, name, method)
        return method


class _DataclassFields:
    """Lets `dataclasses.replace` and `asdict` work, for code that has imported them anyway."""

    def __get__(self, instance: object, owner: Any) -> Any:
        from dataclasses import make_dataclass

        twin: Any = make_dataclass(owner.__name__, list(owner._names))
        owner.__dataclass_fields__ = twin.__dataclass_fields__
        return twin.__dataclass_fields__


@dataclass_transform(frozen_default=True)
class Frozen:
    """A value whose fields are the annotations of its class."""

    __dataclass_fields__: ClassVar[Any]
    _names: ClassVar[tuple[str, ...]]
    _required: ClassVar[frozenset[str]]
    _allowed: ClassVar[frozenset[str]]

    def __init_subclass__(cls) -> None:
        cls._names = tuple(cls.__annotations__)
        cls.__dataclass_fields__ = _DataclassFields()
        cls._allowed = frozenset(cls._names)
        cls._required = cls._allowed - vars(cls).keys()

    def __init__(self, *values: Any, **named: Any) -> None:
        given = dict(zip(self._names, values, strict=False), **named)
        is_each_used = len(given) == len(values) + len(named)
        if not (is_each_used and self._required <= given.keys() <= self._allowed):
            raise TypeError(f"{type(self).__name__} takes {', '.join(self._names)}")
        vars(self).update(given)

    def but(self, **changes: Any) -> Self:
        """A copy with these fields changed, as `dataclasses.replace` gives."""
        # Without the cached properties, which may depend on a changed field.
        kept = {name: value for name, value in vars(self).items() if name in self._allowed}
        return type(self)(**kept | changes)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"cannot assign to field {name!r}")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._values() == other._values()

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._values().items())
        return f"{type(self).__name__}({fields})"

    def _values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._names}

"""Hiding the password of a database's address wherever settings are shown."""

import re
from typing import Any

# Both take too much rather than too little, since the address may be malformed.
_IN_URL = re.compile(r":(?!//).*@", re.DOTALL)
_AS_OPTION = re.compile(r"(password\s*=).*", re.DOTALL | re.IGNORECASE)


def without_database_passwords(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: without_database_passwords(item, name) for name, item in value.items()}
    if isinstance(value, str) and (key == "database" or value.startswith("postgres")):
        return _IN_URL.sub(":***@", _AS_OPTION.sub(r"\1***", value))
    return value

"""A plugin of ours, read as settings: the object at its top, and its code under `SCRIPT`."""

import json
from typing import Any

SCRIPT = "script"
_HEAD = "// Written by `crystal-host setup`, which replaces any change.\nconst settings = "


def loads(text: str) -> Any:
    if not text.strip():
        return {}
    if not text.startswith(_HEAD):
        raise ValueError("it does not begin as the plugin that we write does")
    settings, end = json.JSONDecoder().raw_decode(text, len(_HEAD))
    if not isinstance(settings, dict):
        return settings
    return {**settings, SCRIPT: text[end:].removeprefix(";\n")}


def rewrite(text: str, value: dict[str, Any]) -> str:
    settings = {key: item for key, item in value.items() if key != SCRIPT}
    return f"{_HEAD}{json.dumps(settings, indent=2)};\n{value[SCRIPT]}" if value else ""

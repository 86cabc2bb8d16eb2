"""Plugins for the clients whose hooks are JavaScript.

`install` writes one as a single file: our hooks as settings in the usual layout, then `shared.js`,
then the client's part. It passes its client's events to those hooks in Claude Code's form.
"""

import json
from pathlib import Path
from typing import Any

SCRIPT = "script"
_HEAD = "// Written by `crystal-host setup`, which replaces any change.\nconst settings = "


def source(name: str) -> str:
    return "\n".join(Path(__file__).with_name(f).read_text("utf-8") for f in ("shared.js", name))


def loads(text: str) -> Any:
    """Our plugin as settings: the object at its top, and its code under `SCRIPT`."""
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

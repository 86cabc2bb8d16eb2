"""Where make, npm and their like define their tasks, and whether a file defines one."""

import re

_MISE = ["mise*.toml", ".mise*.toml", "*mise*tasks/**/*", ".mise/**/*", ".config/mise/**/*"]
PACKAGE_MANAGERS = ("npm", "pnpm", "yarn", "bun")
TASK_FILES = {runner: ["package.json"] for runner in PACKAGE_MANAGERS} | {
    "make": ["*[Mm]akefile*", "*.mk"],
    "just": ["*[Jj]ustfile", "*.just"],
    "task": ["[Tt]askfile*", "*[Tt]asks/**/*.y*ml"],
    "rake": ["[Rr]akefile*", "*.rake", "lib/tasks/**/*"],
    "mise": _MISE,
}
"""For each runner, patterns from the folder in which it is run."""


def defines(path: str, text: str, task: str) -> bool:
    """Errs towards yes, since only the runner itself could be sure."""
    file = path.rpartition("/")[2]
    # Except in package.json, the part before a colon may be a folder, a module or a namespace.
    name = task if file == "package.json" else task.rpartition(":")[2]
    if file.partition(".")[0] == name:
        return True
    word = rf"(?<![\w-]){re.escape(name)}"
    if file == "package.json":
        return f'"{name}"' in text
    # A key or a quoted name, a rake task, or one of the words before a rule's colon.
    in_place = rf"""{word}(?:["'\]:,]| +[:=]| do\b)|:{word}$|aliases: .{{0,200}}{word}"""
    in_rule = rf"^(?:@|[^\s#:][^\n#:]{{0,300}} )?{word} [^\n:]{{0,300}}:"
    return bool(re.search(f"{in_place}|{in_rule}", text, re.MULTILINE))

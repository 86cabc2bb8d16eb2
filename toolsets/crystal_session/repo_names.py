"""Translating between a `repo` argument and a namespace, so that a name in a reply leads back.

Only the caller's default namespace is consulted, never the index, so a save does not wait.
"""

PROJECT = "project/"
VERBATIM = "namespace:"


def namespace_of(repo: str, default: str) -> str:
    if repo in (default, default.removeprefix(PROJECT)):
        return default
    if repo == "default":
        return repo
    if repo.startswith(VERBATIM):
        return repo.removeprefix(VERBATIM).strip() or default
    return project_of(repo) or default


def project_of(repo: str) -> str | None:
    """The project that a name, `owner/name` or a path stands for."""
    name = repo.strip("/").rpartition("/")[2]
    return PROJECT + name if name else None


def repo_of(namespace: str, default: str) -> str:
    """The shortest `repo` that means this namespace."""
    for name in (namespace.removeprefix(PROJECT), namespace):
        if name and namespace_of(name, default) == namespace:
            return name
    return VERBATIM + namespace

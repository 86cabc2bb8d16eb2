"""The `exec` runner: Crystal Code's protocol for tools that are programs."""

from crystal_host.api.manifest import Manifest
from crystal_host.api.tools import LoadedSet
from crystal_host.hooks import hookimpl


@hookimpl
def crystal_load_set(manifest: Manifest) -> LoadedSet | None:
    if manifest.runner != "exec":
        return None
    # Every start asks this runner, and most have no such set.
    from crystal_host.runners.exec.loading import load

    return load(manifest)

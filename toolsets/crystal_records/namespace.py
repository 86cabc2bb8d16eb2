"""The namespace that a call means when it names none."""

from crystal_host import Context, parse_settings, read_json
from crystal_records.settings import Keys, NamespaceName


class _WorkspaceKeys(Keys):
    default_namespace: NamespaceName | None = None


def default_namespace(context: Context) -> str:
    if context.trusted and context.project_data_dir:
        file = context.project_data_dir / "vault.json"
        if own := parse_settings(_WorkspaceKeys, read_json(file), file).default_namespace:
            return own
    # What a remote caller says of itself is more particular than the server's setting.
    configured = context.settings.default_namespace
    if configured and not (context.caller.remote and context.repository):
        return str(configured)
    name = context.repository
    return f"project/{name}"[:100] if name else "default"

"""What `setup` does for the vault."""

from functools import partial

from crystal_host import Host, HostError, SetupStep
from crystal_records import Vault


def steps(host: Host) -> list[SetupStep]:
    if "vault" not in host.catalog().active:
        return []
    vault = Vault(host.context("vault"))
    if not vault.backend.embedder or vault.backend.embedder.load(may_download=False):
        return []
    plan = f"Download the model {vault.settings.semantic_model}, to search by meaning."
    return [SetupStep(plan, partial(_fetch_model, vault))]


def _fetch_model(vault: Vault) -> str:
    embedder = vault.backend.embedder
    if embedder and not embedder.load(may_download=True):
        raise HostError(
            f"The model could not be downloaded: {embedder.failure}. Search works by words "
            "meanwhile. To try again, run `crystal-host vault reindex`."
        )
    return "The model is ready."

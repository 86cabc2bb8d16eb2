"""What `doctor` says about the vault, and what `setup` does for it."""

import os
import shlex
from collections.abc import Iterator

from crystal_host import Check, Host, HostError, SetupStep, one_line
from crystal_records import Vault
from crystal_records.projects import claims
from crystal_vault.commands.namespaces import doubts, mixed_namespaces, original_of

CATCH_UP_SECONDS = 20
MAX_ISSUES_SHOWN = 20

_REINDEX = "Run `crystal-host vault reindex`."


def checks(host: Host) -> Iterator[Check]:
    if "vault" not in host.catalog().active:
        return
    try:
        vault = Vault(host.context("vault"))
        place = _check_folder(vault) if vault.is_folder else _check_database(vault)
    except HostError as error:
        place = Check("Vault", "broken", str(error))
    yield place
    if place.level == "broken":
        return
    try:
        if vault.catch_up(CATCH_UP_SECONDS):
            yield from _check_namespaces(vault)
            yield from _check_index(vault)
        else:
            left = f"{vault.store.files_left:,} files are not indexed yet."
            yield Check("Index", "warning", left, _REINDEX)
        yield _check_model(vault)
    except (HostError, OSError) as error:
        fix = "Mend that, then run `crystal-host doctor` again."
        yield Check("Vault", "broken", str(error), fix)


def setup_steps(host: Host) -> list[SetupStep]:
    if "vault" not in host.catalog().active:
        return []
    vault = Vault(host.context("vault"))
    embedder = vault.backend.embedder
    if embedder is None or embedder.load(may_download=False):
        return []

    def download() -> str:
        if not embedder.load(may_download=True):
            raise HostError(
                f"The model could not be downloaded: {embedder.failure}. Search works by words "
                "meanwhile. To try again, run `crystal-host vault reindex`."
            )
        return "The model is ready."

    plan = f"Download the model {vault.settings.semantic_model}, to search by meaning."
    return [SetupStep(plan, download)]


def _check_folder(vault: Vault) -> Check:
    vault.store.disk.check_identity()
    nearest = next(path for path in (vault.root, *vault.root.parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        fix = "Make it one, or choose another with `crystal-host config set settings.vault.path`."
        return Check("Vault", "broken", f"{nearest} is not a folder that you can write to.", fix)
    remark = "" if nearest == vault.root else " (still empty)"
    return Check("Vault", "ok", f"{vault.root}{remark}")


def _check_database(vault: Vault) -> Check:
    with vault.backend.frozen():
        return Check("Vault", "ok", vault.backend.place_of())


def _check_namespaces(vault: Vault) -> Iterator[Check]:
    vault.projects.forget_cached()
    yield Check("Vault", "ok", f"This workspace's namespace is {vault.namespace()}.")
    own = vault.projects.own
    claimants = claims.claimants(vault.projects.claims())
    contested = [name for name, repositories in claimants.items() if len(repositories) > 1]
    mixed = dict.fromkeys([*mixed_namespaces(vault), *contested])
    for namespace in mixed:
        message = f"{one_line(namespace)} holds the records of more than one repository."
        fix = "Run `crystal-host vault separate` in a checkout of one of them."
        yield Check("Vault", "warning", message, fix)
    yield from _check_doubts(vault)
    for namespace in own.also_in:
        if vault.checkout and namespace not in mixed:
            message = f"This repository also has records in {one_line(namespace)}."
            fix = "Agents here see both. `crystal-host vault separate` brings them together."
            yield Check("Vault", "note", message, fix)


def _check_doubts(vault: Vault) -> Iterator[Check]:
    """What the evidence cannot decide."""
    projects, apart = vault.projects, "`crystal-host vault separate --unrelated`"
    for namespace, doubted in doubts(vault).items():
        message = f"The records in {doubted} may be those of the repository that uses {namespace}."
        move = shlex.join(["--from", doubted, "--to", namespace])
        fix = f"If so, run `crystal-host vault move {move}`. If not, run {apart} in its checkout."
        yield Check("Vault", "warning", one_line(message), one_line(fix))
    if original := original_of(projects):
        url = next(iter(claims.values(original.fingerprints, "url")), "another checkout")
        message = f"It is shared with {one_line(url)}, as after a fork or a rename."
        yield Check("Vault", "note", message, f"If this is a project of its own, run {apart}.")
    is_cut_off = vault.checkout and vault.checkout.is_shallow
    if is_cut_off and not claims.values(projects.own.fingerprints, "root"):
        for other in sorted(set(projects.namesakes()) & set(projects.own.of_others)):
            message = f"This shallow clone cannot tell whether it is a fork of {one_line(other)}."
            yield Check("Vault", "note", message, "Run `git fetch --unshallow`.")


def _check_index(vault: Vault) -> Iterator[Check]:
    yield Check("Index", "ok", f"Up to date, with {vault.count_all():,} record(s).")
    issues = vault.issues()
    for path, reason in issues[:MAX_ISSUES_SHOWN]:
        yield Check("Index", "warning", f"{path}: {reason}", "Edit the file, or move it out.")
    if more := len(issues[MAX_ISSUES_SHOWN:]):
        fix = "`crystal-host call list_issues` names them."
        yield Check("Index", "warning", f"{more} more files cannot be used.", fix)


def _check_model(vault: Vault) -> Check:
    embedder = vault.backend.embedder
    if not vault.settings.semantic:
        return Check("Model", "ok", "Search by meaning is switched off.")
    if embedder is None:
        fix = 'To search by meaning too, install the extra: pip install ".[semantic]" in a clone.'
        return Check("Model", "note", "Search is by words only.", fix)
    if not embedder.load(may_download=False):
        return Check("Model", "warning", f"Search is by words only: {embedder.failure}.", _REINDEX)
    if waiting := embedder.not_embedded():
        return Check("Model", "warning", f"{waiting:,} record(s) are not embedded yet.", _REINDEX)
    return Check("Model", "ok", f"{vault.settings.semantic_model} has embedded every record.")

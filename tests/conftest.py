import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from postgres_server import PostgresServer
from support import Sandbox

# Each of these would lead a test out of its sandbox, to the user's own settings or files.
for inherited in (
    *("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "CRYSTAL_TOKEN", "CRYSTAL_DEBUG"),
    *("COPILOT_HOME", "QWEN_HOME", "QWEN_RUNTIME_DIR"),
    *("OPENCODE_DB", "CURSOR_CONFIG_DIR", "CLINE_DIR", "CLINE_DATA_DIR", "CLINE_SESSION_DATA_DIR"),
    *("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"),
):
    os.environ.pop(inherited, None)

# The quick stage leaves out these modules, which start many processes or need more than pip.
SLOW = """
    clients/* dashboard/* install/* mcp_runner/* postgres/* simulation/*
    test_agreement.py test_demo.py test_install.py test_portability.py test_profiles.py
    test_integrations.py test_shared_rules.py test_upgrade.py
    capture/test_adopt.py capture/test_deleting.py
    host/test_approval.py host/test_commands.py host/test_doctor.py host/test_front.py
    host/test_http.py host/test_locks.py host/test_mcp*
    records/test_busy_machine.py records/test_concurrency.py records/test_failures.py
    records/test_index.py records/test_marks.py records/test_real_machines.py
    records/test_semantic.py records/test_staleness.py records/test_succession.py records/test_sync*
    session/test_briefing_content.py session/test_dead_claims.py session/test_*hook*
    session/test_synthesize.py
    vault/test_erasing.py vault/test_projects.py vault/test_publishing.py
    vault/test_remote_privacy.py
    vault/test_scoped_property.py vault/test_tidying.py vault/test_vault_places.py
"""

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def anyio_backend():
    return "asyncio"


def pytest_generate_tests(metafunc):
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    if "both_backends" in marks and "folder_only" not in marks:
        metafunc.parametrize("backend", ["folder", "postgres"], indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        needs_database = (
            item.get_closest_marker("postgres_only")
            or "postgres" in item.fixturenames
            or (hasattr(item, "callspec") and item.callspec.params.get("backend") == "postgres")
        )
        if needs_database or any(item.path.match(f"tests/{pattern}") for pattern in SLOW.split()):
            item.add_marker("slow")


@pytest.fixture
def backend(request):
    """Where `box` keeps its vault. The marks `both_backends` and `postgres_only` change it."""
    default = "postgres" if request.node.get_closest_marker("postgres_only") else "folder"
    return getattr(request, "param", default)


@pytest.fixture(autouse=True)
def box(tmp_path, monkeypatch, backend, request):
    """Every test gets its own user folder, crystal-host home and workspace."""
    sandbox = Sandbox(tmp_path)
    for name, value in sandbox.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(sandbox.workspace)
    if backend == "postgres":
        sandbox.database = request.getfixturevalue("database_url")
        sandbox.configure()
    yield sandbox
    sandbox.close()


@pytest.fixture(autouse=sys.platform == "win32")
def skip_without_links_or_git(monkeypatch):
    """Windows may lack either. A test is skipped when it first asks for the one that is missing."""
    make_link, run = Path.symlink_to, subprocess.run

    def link_or_skip(path, *arguments, **options):
        # Windows refuses without a privilege. Wine reports success and makes nothing.
        with suppress(OSError):
            make_link(path, *arguments, **options)
        if not path.is_symlink():
            pytest.skip("needs symbolic links")

    def run_or_skip(command, *arguments, **options):
        if command[0] == "git" and not shutil.which("git"):
            pytest.skip("needs git")
        if command[0] == "git" and "submodule" in command and not shutil.which("sh"):
            pytest.skip("needs git's shell scripts")
        return run(command, *arguments, **options)

    monkeypatch.setattr(Path, "symlink_to", link_or_skip)
    monkeypatch.setattr(subprocess, "run", run_or_skip)


@pytest.fixture(params=["legacy", "2026-07-28"], ids=["handshake", "stateless"])
def era(request):
    """The SDK client's `mode` for each protocol era."""
    return request.param


@pytest.fixture(scope="session")
def postgres():
    """This process's PostgreSQL server, which a test may stop, crash and start."""
    server = PostgresServer()
    yield server
    server.close()


@pytest.fixture
def database_url(postgres):
    """A value for `settings.vault.database`, with no vault in it yet."""
    return postgres.emptied()

"""The manual's examples run, and it leaves out nothing public.

In extending.md, a block marked `title="PATH"` is a file in the home, and a `console` block
is a transcript: commands after "$ ", each followed by exactly what it prints.
"""

import os
import re
import runpy
import shlex
from dataclasses import fields

import click
import pytest
from click.testing import CliRunner

import crystal_host
import crystal_records
from crystal_host import Caller, Context, Manifest, ToolRules, hooks
from crystal_host.cli.root import root
from crystal_host.home.config import Config, SourcePolicies
from crystal_host.runners import exec as exec_runner
from crystal_host.runners import python as python_runner
from support import REPOSITORY, write

DOCS = REPOSITORY / "docs"
PAGES = [
    *sorted(REPOSITORY.glob("*.md")),
    REPOSITORY / "docs/examples/README.md",
    *sorted(DOCS.glob("*.md")),
]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def page(name):
    return (DOCS / name).read_text("utf-8")


def examples():
    for section in page("extending.md").split("\n## "):
        heading = section.partition("\n")[0]
        # That section's commands would fetch other people's servers.
        if heading != "Adding an MCP server" and (blocks := BLOCK.findall(section)):
            yield pytest.param(blocks, id=heading)


def keys(*models):
    return {field.alias or name for model in models for name, field in model.model_fields.items()}


def commands(group, prefix=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name
        yield from (max(one.opts, key=len) for one in command.params if one.opts[0][0] == "-")


@pytest.mark.parametrize("blocks", list(examples()))
def test_an_example_prints_what_the_manual_says(box, blocks):
    assert blocks[-1][0] == "console", "end the section with a transcript that runs its files"
    for language, title, text in blocks:
        if language != "console":
            assert title, "give the block a title, so that it is written to a file"
            path = write(box.home / title, text)
            if text.startswith("#!"):
                if os.name == "nt" and path.suffix != ".py":
                    pytest.skip("Windows does not run scripts by their first line")
                path.chmod(0o755)
            continue
        assert text.startswith("$ ")
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            command, _, expected = step.partition("\n")
            program, *arguments = shlex.split(command)
            assert program == "crystal-host"
            done = box.run(*arguments, check=False)
            assert (done.stdout + done.stderr).strip() == expected.strip(), command


def test_the_list_of_commands_has_whole_sentences():
    listing = CliRunner().invoke(root, ["--help"]).output.partition("Commands:")[2]
    assert "Print the briefing that an agent starting here is given." in " ".join(listing.split())
    assert "..." not in listing


def test_the_sample_settings_are_accepted(box):
    [sample] = [text for kind, _, text in BLOCK.findall(page("configuration.md")) if kind == "json"]
    write(box.home / "host.json", sample)
    assert box.host.problems() == []
    assert "is disabled" in box.error("memory_forget", name="anything")


PUBLIC = {
    "exported name": ("extending.md", crystal_host.__all__),
    "name of the store": (
        "extending.md",
        [
            name
            for name in (
                *crystal_records.__all__,
                *vars(crystal_records.Vault),
                *vars(crystal_records.Writer),
            )
            if name[0] != "_"
        ],
    ),
    "hook": ("extending.md", [name for name in vars(hooks) if name.startswith("crystal_")]),
    "manifest key": (
        "extending.md",
        keys(Manifest, ToolRules, python_runner._Keys, exec_runner._SetKeys, exec_runner._ToolKeys)
        - {"path", "raw"},
    ),
    "context member": (
        "extending.md",
        [name for name in [*vars(Context), *(f.name for f in fields(Context))] if name[0] != "_"],
    ),
    "setting": (
        "configuration.md",
        keys(Config) | {f"externalToolApproval.{key}" for key in keys(SourcePolicies)},
    ),
    "command and option": ("configuration.md", list(commands(root))),
}


@pytest.mark.parametrize("kind", PUBLIC)
def test_the_manual_names_every(kind):
    name, public = PUBLIC[kind]
    prose = BLOCK.sub("", page(name))
    assert public
    assert [one for one in public if not re.search(rf"`{re.escape(one)}[`( .]", prose)] == []


def prose_of(path):
    return BLOCK.sub("", path.read_text("utf-8"))


def links(path):
    """The file and the anchor, if any, of each link that stays in the project."""
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose_of(path)):
        yield (path.parent / name if name else path), anchor


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.+)", prose_of(path))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.relative_to(REPOSITORY).as_posix())
def test_links_lead_to_files_and_headings_that_exist(path):
    assert [target for target, _ in links(path) if not target.exists()] == []
    anchored = [(target, anchor) for target, anchor in links(path) if anchor]
    assert [(target, anchor) for target, anchor in anchored if anchor not in anchors(target)] == []


def test_the_readme_names_every_page():
    linked = {target for target, _ in links(REPOSITORY / "README.md")}
    assert set(DOCS.glob("*.md")) - linked - {DOCS / "README.md"} == set()


def test_the_tools_page_is_what_the_schemas_give(box):
    generator = runpy.run_path(str(DOCS / "generate_tools.py"))
    assert page("tools.md") == generator["render"](), "run `python docs/generate_tools.py`"
    every = {tool.name for tool in box.host.catalog().tools}
    assert set(re.findall(r"(?m)^### (.+)", page("tools.md"))) == every
    listed = {tool.name for tool in box.host.tools(Caller())}
    assert set(generator["CONDITIONS"]) == every - listed


def names_in_table(column):
    """The names in the first cells of the table of the Python API that has this first column."""
    rows = page("extending.md").partition(f"\n| {column} |")[2].partition("\n\n")[0].splitlines()
    return [name for row in rows[2:] for name in re.findall(r"`(\w+)[`(]", row.split(" | ")[0])]


def test_every_python_name_in_the_manual_exists(box):
    context = box.host.context("vault")
    vault = crystal_records.Vault(context)
    with vault.writing() as writer:
        owners = {
            "`Context` member": context,
            "Name | For": crystal_host,
            "`Vault` member": vault,
            "`Writer` member": writer,
            "Other name": crystal_records,
        }
        for column, owner in owners.items():
            names = names_in_table(column)
            assert names and [name for name in names if not hasattr(owner, name)] == [], column


def test_every_file_that_the_architecture_names_exists():
    named = re.findall(r"`((?:crystal_\w+|tests)/[\w./]+)`", page("architecture.md"))
    roots = [REPOSITORY, REPOSITORY / "host", REPOSITORY / "toolsets"]
    assert len(named) > 40
    assert [path for path in named if not any((root / path).exists() for root in roots)] == []

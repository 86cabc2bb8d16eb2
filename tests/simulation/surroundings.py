"""What happens to a vault besides its agents: an editor, a cloud drive, kills and a loose disk."""

import shutil

from simulation import agents
from simulation.machine import CLOUD_COPY, STATE
from support import write

PASSAGES = [
    "    indented {}\n\tand tabbed, with spaces after  \n\n\n\n* a list\n+ of sorts\n",
    "Our test login {} is password=hunter2hunter2 and ghp_" + "a1B2" * 9 + "\n",
    "```md\n## Rationale\n\nin a fence {}\n\n## History\n\n- 2027-01-01T00:00:00Z me: no\n```\n",
    "Größe {} 窯\u00a0🔥 <b>&amp;</b> \\n\n",
]
OWN_FILES = ["Diary.md", "default/note/shopping.md", "Projects/plans/kiln.md", "default/pot.png"]


def type_passage(world, machine):
    if file := world.pick(machine.records()):
        word = world.word()
        passage = world.chance.choice(PASSAGES).format(word)
        edited = file.text.replace("\n---\n", f"\n---\n{passage}\n", 1)
        _save_by_hand(world, machine, file, edited, word, f"\n{passage}")


def add_property(world, machine):
    if file := world.pick(machine.records()):
        word = world.word()
        line = f"mine_{word}:    [ 'yes',no ]\n"
        edited = file.text.replace("\n---\n", f"\n{line}---\n", 1)
        _save_by_hand(world, machine, file, edited, word, line)


def _save_by_hand(world, machine, file, text, word, passage):
    encoding = world.chance.choice(["utf-8", "utf-8-sig"])
    write(file.path, text.replace("\n", world.chance.choice(["\n", "\r\n"])).encode(encoding))
    print(f"    {word} in {file.path.name}")
    world.oracle.passages[word] = passage
    world.oracle.acknowledge(machine, file.id, [word])
    world.tally["hand edits"] += 1


def write_own_file(world, machine):
    path = machine.vault / world.chance.choice(OWN_FILES)
    data = f"\ufeffMine  \r\n\tpassword={world.chance.getrandbits(64):x}\n".encode()
    world.oracle.own_files[machine][write(path, data)] = data


def leave_stale_copy(world, machine):
    def older(file):
        return [data for data in world.versions[machine, file.id] if data != file.data]

    if not machine.is_half_written and (file := world.pick(machine.records(), where=older)):
        copy = file.path.with_stem(file.path.stem + CLOUD_COPY)
        print(f"    {copy.name}")
        write(copy, older(file)[int(world.chance.random() * len(older(file)))])
        world.tally["stale copies"] += 1
        world.oracle.check_read(machine, file)


def deliver_journal(world, machine):
    """Another machine's operation arrives, and then the journal that it had while under way."""
    sender = world.chance.choice([other for other in world.machines if other is not machine])
    sender.kill_at = ("file", 1000)
    world.step(agents.supersede, sender)
    sender.kill_at = None
    world.step(agents.sync, sender)
    world.step(agents.sync, machine)
    for journal in sender.outbox.iterdir():
        shutil.copy(journal, machine.vault / STATE)
        world.tally["foreign journals"] += 1
    agents.save(world, machine)


def kill_a_write(world, machine):
    actions = [agents.supersede, agents.supersede, agents.forget, agents.restore, agents.complete]
    machine.kill_at = ("file", world.chance.randint(1, 3))
    world.chance.choice(actions)(world, machine)
    machine.kill_at = None


def kill_a_sync(world, machine):
    kind, most = world.chance.choice([("file", 5), ("git", 45)])
    machine.kill_at = (kind, world.chance.randint(1, most))
    world.sync(machine)


def unplug(world, machine):
    """The vault's folder goes, perhaps leaving an empty mount point, and later comes back."""
    if world.chance.random() < 0.5:
        machine.close()
    away = machine.vault.rename(machine.root / "unplugged")
    if leaves_mount_point := world.chance.random() < 0.5:
        machine.vault.mkdir()
    world.oracle.check_missing(machine)
    if leaves_mount_point:
        machine.vault.rmdir()
    away.rename(machine.vault)
    world.tally["vanishings"] += 1

"""What agents do. An action that finds no record to act on does nothing."""

from simulation.machine import words_in


def save(world, machine, **more):
    kind = world.chance.choice(["note", "decision"])
    text = {"title": world.text(), "content": world.text()}
    world.create(machine, "save_memory", agent="worker", kind=kind, **text, **more)


def supersede(world, machine):
    if old := world.pick(machine.records(), "note", "decision", where=_is_current):
        save(world, machine, supersedes=[old.id])


def rewrite(world, machine):
    if file := world.pick(machine.records(), "note", "decision"):
        replaced = _body_words(world, machine, file)
        if world.change(machine, file, "update_memory", content=world.text()):
            world.oracle.overwritten |= replaced


def give_rationale(world, machine):
    if file := world.pick(machine.records(), "decision", where=_is_current_and_public):
        replaced, text = _body_words(world, machine, file) & world.rationales, world.text()
        world.rationales |= words_in(text)
        if world.change(machine, file, "remember", rationale=text):
            world.oracle.overwritten |= replaced


def make_private(world, machine):
    file = world.pick(machine.records())
    if file and world.change(machine, file, "update_memory", visibility="private"):
        world.oracle.private_ids[machine].add(file.id)


def forget(world, machine):
    if file := world.pick(machine.records()):
        # Even if the call is killed before its reply, the person asked for this.
        for version in world.at_hand(machine, file):
            world.oracle.forgotten |= version.words
        world.write(machine, "forget_record", id=file.id)


def restore(world, machine):
    in_use = {file.id for file in machine.records()}
    if file := world.pick(machine.trash(), where=lambda file: file.id not in in_use):
        world.write(machine, "restore_record", id=file.id)


def hand_off(world, machine):
    world.create(machine, "create_handoff", to="worker", summary=world.text(), context=world.text())


def claim(world, machine):
    if reply := world.write(machine, "read_handoff", agent="worker"):
        world.oracle.claim(machine, reply)
        world.tally["claims"] += bool(words_in(reply))


def add_task(world, machine):
    world.create(machine, "task-write", title=world.text(), description=world.text())


def comment(world, machine):
    if file := world.pick(machine.records(), "task", where=_is_current_and_public):
        world.change(machine, file, "task-write", comment=world.text())


def complete(world, machine):
    def is_open(file):
        return _is_current_and_public(file) and file.field("status") != "completed"

    if file := world.pick(machine.records(), "task", where=is_open):
        move = {"status": "completed", "force": True}
        world.change(machine, file, "task-write", comment=world.text(), **move)


def write_note(world, machine):
    name, body = world.chance.choice(["style", "traps"]), world.text()
    if world.write(machine, "memory_write", name=name, title="Note", body=body):
        world.oracle.note_words[machine] |= words_in(body)


def forget_note(world, machine):
    if not machine.call("memory_read", name="style").is_error:
        world.write(machine, "memory_forget", name="style")


def sync(world, machine):
    world.sync(machine)


def _body_words(world, machine, file):
    return words_in(" ".join(version.body for version in world.at_hand(machine, file)))


def _is_current(file):
    return not file.field("superseded_by")


def _is_current_and_public(file):
    return _is_current(file) and file.field("visibility") != "private"

"""The vault as one call sees it. This is what the tool sets use."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path

from crystal_host import Context, ToolError
from crystal_records.access import Access
from crystal_records.backend import Backend, Links, Order
from crystal_records.markdown.frontmatter import Value
from crystal_records.markdown.links import Wikilink, replace_wikilinks
from crystal_records.model.reach import SESSIONS_PREFIX, VERBATIM, project_namespace
from crystal_records.model.record import USER_NAMESPACE, Record, strings
from crystal_records.model.where import Where
from crystal_records.projects.lookup import Projects
from crystal_records.search import candidates
from crystal_records.search.scoring import Hit, Hits
from crystal_records.search.terms import terms
from crystal_records.settings import Settings
from crystal_records.staleness import marks
from crystal_records.staleness.checkout import Checkout
from crystal_records.staleness.evidence import INCOMPLETE, ONLY_ADDED, parse_all
from crystal_records.storage.folder.store import Store
from crystal_records.storage.opening import connect, open_store
from crystal_records.writing.writer import Editor, Writer, operation

REDACTED = "Secrets were redacted before saving."
_NO_EVIDENCE = "It cites no single file that git sees here, so it will never be marked stale."
_INCOMPLETE_EVIDENCE = (
    "Not all the code that it names could be read, so it is marked [unchecked]. To mend that, call "
    "remember in its checkout, with its id, the paths in files, and confirm=true."
)
_NO_FOLDER = (
    "This needs a vault in a folder, but settings.vault.database keeps this one in PostgreSQL. "
    "`crystal-host vault migrate` copies it to a folder."
)


class Vault:
    """A front for the parts that do the work: `Access`, `Writer`, `search` and the backend."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.settings: Settings = context.settings
        self._opened = context.use(open_store)
        self.backend: Backend = connect(context, self._opened)
        self.projects: Projects = context.state.setdefault(
            (Projects, self._opened), Projects(context, self.backend)
        )
        self.access = Access(context, self.backend, self.projects)
        self._evidence_notice = ""

    @property
    def is_folder(self) -> bool:
        return isinstance(self._opened, Store)

    @property
    def store(self) -> Store:
        if isinstance(self._opened, Store):
            return self._opened
        raise ToolError(_NO_FOLDER)

    @property
    def root(self) -> Path:
        return self.store.root

    @property
    def reaches_private(self) -> bool:
        return self.access.reaches_private

    def namespace(self, given: str | None = None) -> str:
        """The given namespace as this caller means it, or else the workspace's."""
        name, reach = given or self.projects.default_namespace(), self.access.reach
        return reach.user_namespace if reach.is_user_wide(name) else self.redact(name)

    def namespace_meant(self, typed: str, leaving: str | None = None) -> str:
        """Where a move leads: `blog` and `Project/Blog` mean `project/blog`, if that is known.

        `leaving` is a namespace that is being renamed, and so cannot be the one meant.
        """
        typed = typed.strip()
        name = typed.removeprefix(VERBATIM).strip("/")
        if not 0 < len(name) <= 100 or not name.isprintable() or name == "*":
            raise ToolError("Name a namespace of 1 to 100 characters, such as project/shop.")
        if name.startswith(SESSIONS_PREFIX):
            raise ToolError(f"{name} is for captured sessions. Name one such as project/shop.")
        claimed = (claim.namespace for claim in self.projects.claims())
        known = {*self.namespaces(), *claimed, self.namespace(), USER_NAMESPACE}
        if name in known or typed.startswith(VERBATIM):
            return self.namespace(name)
        folded = {other.casefold(): other for other in sorted(known) if other != leaving}
        repo = self.projects.of_remote(name) if "/" in name else self.projects.of_repo(name)
        guesses = (guess.casefold() for guess in (name, repo or name))
        return self.namespace(next(filter(None, map(folded.get, guesses)), name))

    def claim(self, namespace: str) -> str:
        """`Projects.claim` as an operation of its own, before a save outside the vault."""
        if not self.projects.needs_claim(namespace):
            return namespace
        with self.backend.locked(reads=False):
            return self.projects.claim(namespace)

    def is_in(self, record: Record, namespace: str | None) -> bool:
        """Whether the record is in the namespace that a call means by this argument."""
        return record.namespace in self.access.meant_by(self.namespace(namespace))

    def is_user_wide(self, namespace: str) -> bool:
        """Whether the namespace holds this caller's user-wide memories."""
        return self.access.reach.is_user_wide(namespace)

    def redact(self, text: str) -> str:
        return self.access.redact(text)

    def saved(self, reply: str) -> str:
        """A write's reply, which says so if anything was redacted or its evidence is incomplete."""
        if self._evidence_notice:
            reply = f"{reply}\n{self._evidence_notice}"
        return f"{reply}\n{REDACTED}" if self.access.has_redacted else reply

    def writing(self, *, reads: bool = True, alone: bool = False) -> AbstractContextManager[Writer]:
        """One operation, which is committed if the block ends without an error.

        With `reads=False` the operation does not wait for the index, and must load nothing.
        With `alone`, every other writer waits for it, as they always do in a folder.
        """
        return operation(self, reads=reads, alone=alone)

    # The code

    @cached_property
    def checkout(self) -> Checkout | None:
        """The workspace's git checkout. A remote caller works in another, which we cannot see."""
        return None if self.context.caller.remote else Checkout.holding(self.context.workspace)

    def checked(self, records: Iterable[Record]) -> list[Record]:
        """The same records, with `stale`, `other_branch` and `unchecked` as the checkout says."""
        checked = marks.all_checked(self.checkout, list(records), self.projects.is_about_us)
        return [self._by_its_file(r) if "adopted_from" in r.fields else r for r in checked]

    def _by_its_file(self, record: Record) -> Record:
        from crystal_records.staleness.dead_claims import DeadClaims

        if self.checkout and self.is_in(record, None):
            return DeadClaims.of(self.checkout, self.context).marked(record)
        # Outside git there is no code to compare it with, and memories have no mark either.
        is_elsewhere = self.checkout or self.context.caller.remote
        return record.but(was_compared=False) if is_elsewhere else record

    def grounds(
        self,
        namespace: str,
        text: str,
        files: Sequence[str],
        old: Record | None = None,
        superseded: Record | None = None,
    ) -> dict[str, Value]:
        """The frontmatter that ties a record to the checkout, or says that it could not be."""
        from crystal_records.staleness import gathering

        checkout, text = self.checkout, self.redact(text)
        repo, caller = self.projects.name, self.context.caller
        fields: dict[str, Value] = {}
        origin = caller.origin if isinstance(caller, Editor) else None
        is_away = caller.remote or origin or (old and "git_repo" in old.fields)
        if (checkout or files) and namespace.startswith(project_namespace("")):
            is_away = is_away or namespace not in self.access.meant_by(self.namespace())
        if checkout and repo and self.projects.saves_about_us(namespace, self.namespace(), old):
            checkout = gathering.as_left_by(checkout, origin.session) if origin else checkout
            fields = gathering.evidence_fields(checkout, repo, text, files, old)
            earlier = old or superseded
            if earlier and (marked := self.checked([earlier])[0]).other_branch:
                found = strings(fields["evidence"])
                fields |= gathering.kept_of_branch(checkout, marked, text, files, found)
        elif is_away and not self.is_user_wide(namespace):
            fields = {"evidence": gathering.evidence_without_checkout(text, files, old) or None}
        if origin:
            fields |= {"refs": [origin.citation], "git_branch": origin.session.text("branch")}
            fields["git_commit"] = origin.session.text("commit")[:12] or fields.get("git_commit")
        if origin and origin.session.private:
            fields["visibility"] = "private"
        evidence = strings(fields.get("evidence"))
        # A remote caller's hook sends the evidence next.
        if INCOMPLETE in evidence and not caller.remote:
            self._evidence_notice = _INCOMPLETE_EVIDENCE
        elif files and "git_repo" in fields and not (evidence or old):
            self._evidence_notice = _NO_EVIDENCE
        return fields

    def renewed_grounds(
        self, old: Record, fields: Mapping[str, Value], content: str | None, confirm: bool = False
    ) -> dict[str, Value]:
        """`grounds` for an update. Unless it confirms, one that only adds leaves a stale mark."""
        only_adds = _words(old.content) in _words(content) if content else "related_files" in fields
        if only_adds and not confirm:
            if self.checked([old])[0].stale:
                return {}
            if self.context.caller.remote and (kept := parse_all(old.items("evidence"))):
                # Only the caller's hook can tell whether it is stale.
                return {"evidence": [*map(str, kept), ONLY_ADDED, INCOMPLETE]}
        text = f"{fields.get('title', old.title)}\n{content or old.content}"
        files = strings(fields.get("related_files", old.items("related_files")))
        return self.grounds(old.namespace, text, files, old)

    # The index

    def catch_up(
        self, seconds: float | None, progress: Callable[[int, int], None] | None = None
    ) -> bool:
        """Index what has changed, for at most `seconds`. Returns whether that was enough.

        After this, reading never waits; so if it returns False, say that answers may be partial.
        """
        return self.backend.catch_up(seconds, progress, or_partial=True)

    def glance(self, seconds: float) -> None:
        """A quicker `catch_up`, which may miss a hand edit of a record that is not then read."""
        self.backend.glance(seconds)

    def glance_for_briefing(self, namespace: str, seconds: float) -> None:
        """A `glance` that also finds the hand edits which bring a record in, such as a pin."""
        self.backend.glance(seconds, [USER_NAMESPACE, namespace])

    @property
    def is_partial(self) -> bool:
        """Whether answers may be incomplete, because indexing ran out of time."""
        return self.backend.is_partial

    def rebuild(self, progress: Callable[[int, int], None] | None = None) -> None:
        """Make the index and the index notes anew from the files."""
        self.backend.rebuild(progress)

    def issues(self) -> list[tuple[str, str]]:
        """Each file that cannot be used as a record, with the reason."""
        return self.access.issues()

    # One record

    def get(self, key: str) -> Record | None:
        """The record with this id or short code, read from its file."""
        return found[0] if (found := self.read(key)) else None

    def read(self, key: str) -> tuple[Record, bytes] | None:
        """The record with this id or short code, and its file's bytes."""
        return self.access.read(key)

    def at(self, path: str) -> Record | None:
        """The record in this file, as the index has it."""
        record = self.backend.ask(lambda index: index.at(path))
        return record if record and self.shows(record) else None

    def shows(self, record: Record) -> bool:
        """Whether this call may have the record at all."""
        return self.access.shows(record)

    # Lists

    def newest(self, where: Where, limit: int, offset: int = 0) -> list[Record]:
        return self._listed(where, "newest", limit, offset)

    def most_important(self, where: Where, limit: int) -> list[Record]:
        return self._listed(where, "important", limit, 0)

    def last_changed(self, where: Where, limit: int) -> list[Record]:
        """The records whose files were written last."""
        return self._listed(where, "changed", limit, 0)

    def most_urgent(self, where: Where, limit: int, offset: int = 0) -> list[Record]:
        """Tasks by status, then priority, then age."""
        return self._listed(where, "urgent", limit, offset)

    def count_by_type(self, where: Where) -> dict[str, int]:
        allowed = self.access.allowed(where)
        return self.backend.ask(lambda index: index.count_by_type(allowed))

    def count(self, where: Where) -> int:
        return sum(self.count_by_type(where).values())

    def count_all(self) -> int:
        """The records of every namespace, private ones too."""
        names = self.namespaces()
        return self.count(Where(names[0], also_in=names, private=True)) if names else 0

    def namespaces(self) -> list[str]:
        """The namespaces that hold records, as far as this call may see them."""
        return self.access.namespaces()

    def _listed(self, where: Where, order: Order, limit: int, offset: int) -> list[Record]:
        allowed = self.access.allowed(where)
        return self.backend.ask(lambda index: index.listed(allowed, order, limit, offset))

    # Search

    def matching(
        self, where: Where, query: str, limit: int, offset: int = 0, still_typing: bool = False
    ) -> list[Record]:
        """Records that hold every word of the query, the last of which may be unfinished."""
        allowed = self.access.allowed(where)
        return self.backend.ask(lambda i: i.matching(allowed, query, limit, offset, still_typing))

    def naming(self, where: Where, paths: Sequence[str], limit: int) -> list[Record]:
        """The latest records that may name one of these files, in their text or frontmatter."""
        allowed = self.access.allowed(where)
        return self.backend.ask(lambda index: candidates.naming(index, allowed, paths, limit))

    def rank(self, where: Where, query: str, limit: int) -> list[Hit]:
        """The records that best answer a question, by its words alone."""
        from crystal_records.search import ranking

        allowed = self.access.allowed(where)
        return self.backend.ask(lambda index: ranking.rank(index, allowed, query, limit))[:limit]

    def recall(
        self, where: Where, query: str, limit: int, extra: Sequence[Record] = ()
    ) -> tuple[Hits, str | None]:
        """The records that best answer a question, by its words and its meaning.

        There may be more than `limit`. The second value is a sentence for the reply, if the
        model could not be used for every record. `extra` holds records from outside the index,
        to which `where` does not apply.
        """
        from crystal_records.search import ranking

        allowed = self.access.allowed(where)
        meaning = self.backend.meaning(query, allowed.namespaces)
        hits = self.backend.ask(
            lambda index: ranking.rank(index, allowed, query, limit, meaning, extra)
        )
        return hits, self.backend.meaning_caveat(allowed)

    def similar(self, where: Where, title: str, content: str) -> Record | None:
        """A record much like this one. A server does not wait for its index to answer this."""
        if self.context.host.serving and not self.backend.catch_up(1):
            return None
        allowed = self.access.allowed(where)
        return self.backend.ask(lambda index: candidates.similar(index, allowed, title, content))

    # Links

    def links(self, record: Record) -> Links:
        """The record's links and backlinks."""
        return self.access.links(record.path)

    def resolve(self, target: str, source: str) -> str | None:
        """The path that a link in the file `source` leads to."""
        return self.access.resolve(target, source)

    def archives(self, task: Record) -> list[str]:
        """The ids of the copies that were made of a task each time it was completed."""
        return [archive.id for archive in self.access.archives(task)]

    def without_private_links(self, text: str, source: str) -> str:
        """A frontmatter value of the file `source`, as this call may see it."""

        def shown(link: Wikilink) -> str:
            hidden = self.access.hides(self.resolve(link.target, source) or f"{link.target}.md")
            return "(not shown)" if link.target and hidden else link.text

        return text if self.reaches_private else replace_wikilinks(text, shown)


def _words(text: str) -> str:
    return f" {' '.join(terms(text))} "


def forget(vault: Vault, key: str) -> Record | None:
    """`Writer.forget` as a whole operation, so not for use inside `vault.writing()`."""
    with vault.writing() as writer:
        return writer.forget(key)


def restore(vault: Vault, key: str) -> Record | None:
    """`Writer.restore` as a whole operation, so not for use inside `vault.writing()`."""
    with vault.writing() as writer:
        return writer.restore(key)

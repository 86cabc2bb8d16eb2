"""Which namespaces exist for a caller. `Access` applies this to every read and write."""

from typing import TYPE_CHECKING, NamedTuple

from crystal_records.model.names import folder_of
from crystal_records.model.record import USER_NAMESPACE, Record

if TYPE_CHECKING:
    from crystal_host import Remote

HOLDER_PREFIX = "user-of:"
"""With a token's name after it: the namespace of its holder's user-wide memories."""

SESSIONS_PREFIX = "sessions/"
"""With a namespace after it: where that namespace's captured sessions are kept."""

VERBATIM = "namespace:"
"""With a namespace after it: exactly that one, where a repository's name is expected."""


def project_namespace(repo: str) -> str:
    return f"project/{repo}"[:100]


class RepoNames(NamedTuple):
    """What tells the records about one repository from those about others."""

    names: list[str]
    """Every name that it has had, casefolded."""

    namespaces_of_others: list[str]

    def are_in(self, record: Record) -> bool:
        """Repositories may share a namespace, so the record itself says which is its own."""
        is_of_another = record.namespace in self.namespaces_of_others
        return not is_of_another and record.text("git_repo").casefold() in self.names


class Reach(NamedTuple):
    """Names are compared exactly: `project/Shop` shares a folder with `project/shop`, no more."""

    token: str | None = None
    """None for a caller on this machine, who can read the files anyway."""

    repos: tuple[str, ...] = ()

    @classmethod
    def of(cls, remote: "Remote | None") -> "Reach":
        return cls(remote.token, remote.repos) if remote else cls()

    @property
    def user_namespace(self) -> str:
        """Where this caller's new user-wide memories go."""
        return HOLDER_PREFIX + self.token if self.token else USER_NAMESPACE

    def is_user_wide(self, namespace: str) -> bool:
        return namespace in (USER_NAMESPACE, self.user_namespace)

    def covers(self, namespace: str) -> bool:
        name = namespace.strip().removeprefix(SESSIONS_PREFIX)
        if self.token is None or name == self.user_namespace:
            return True
        if self.repos:
            return name in map(project_namespace, self.repos)
        return not name.startswith(HOLDER_PREFIX)

    def covers_file(self, path: str, declared: str | None = None) -> bool:
        """For a file that is no usable record. Its folder alone does not prove whose it is."""
        folder = path.partition("/")[0].lower()
        if declared and (folder == folder_of(declared) or not self.covers(declared)):
            return self.covers(declared)
        may_be_a_holders = folder.startswith(f"{folder_of(HOLDER_PREFIX)}-")
        return self.token is None or not (self.repos or may_be_a_holders)

    def meant_by(self, namespace: str) -> list[str]:
        """What a read of this namespace looks in. `user` is the caller's own and the common one."""
        is_user_wide = self.is_user_wide(namespace)
        names = [self.user_namespace, USER_NAMESPACE] if is_user_wide else [namespace]
        return list(filter(self.covers, dict.fromkeys(names)))

    def refusal(self, namespace: str) -> str:
        """The message is the same whether or not the namespace holds anything."""
        refused = f"Nothing was saved: the token '{self.token}' cannot write to {namespace}."
        if not self.repos:
            return f"{refused} For its holder's own user-wide memories, name {USER_NAMESPACE}."
        own = ", ".join(map(project_namespace, self.repos))
        return f"{refused} Give one of these as repo or namespace, or use another token: {own}."

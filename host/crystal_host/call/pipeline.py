"""The one path that every call takes, whoever makes it.

look up -> validate -> fence paths -> approve -> run under the timeout -> truncate -> log
"""

import logging
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from crystal_host.api.context import Context, Host, HostedTool, Tool
from crystal_host.api.values import Caller, CallRecord, Outcome, Result
from crystal_host.call.approval import NotApproved, approve, fence
from crystal_host.call.arguments import accepted
from crystal_host.call.truncation import bounded
from crystal_host.errors import HostError, NotOffered, ToolError, describe
from crystal_host.util.deadline import Deadline, DeadlinePassed
from crystal_host.util.text import one_line
from crystal_host.util.workers import Aborted, run_until

MAX_RUNS = 5
_CALLED_A_TOOL = object()

log = logging.getLogger(__name__)


class PipelineCall:
    """One call on its way through the pipeline."""

    def __init__(self, host: Host, name: str, caller: Caller, within: Context | None) -> None:
        self._host = host
        self._name = name
        self._caller = caller
        self._within = within
        self._catalog = host.catalog()
        # A name that matches no tool is the caller's text, and could be anything.
        self._tool_name = "(unknown)"
        self._set_name: str | None = None
        self._approval: str | None = None
        self._outcome: Outcome = "invalid"

    def run(self, arguments: Mapping[str, Any]) -> Result:
        started = time.monotonic()
        limit = self._catalog.config.max_output_chars
        try:
            return self._steps(arguments)
        except (Exception, SystemExit) as error:
            return bounded(Result(self._failure(error), is_error=True), limit)
        except KeyboardInterrupt:
            self._outcome = "cancelled"
            raise
        finally:
            if not self._caller.is_preview:
                self._log(time.monotonic() - started)

    def _steps(self, arguments: Mapping[str, Any]) -> Result:
        hosted = self._catalog.find(self._name)
        tool, tool_set = hosted.tool, hosted.tool_set
        self._tool_name, self._set_name = hosted.name, tool_set.name
        until_cancelled = Deadline(None, self._caller.cancelled)
        context = Context(
            self._host, self._caller, self._catalog, tool_set.data_name, until_cancelled
        )
        if self._within:
            self._within.state[_CALLED_A_TOOL] = True
            context = replace(context, deadline=self._within.deadline, depth=self._within.depth + 1)
        self._check_available(hosted, context)

        given = accepted(arguments, hosted)
        valid = tool.validate(given)
        # A default of "" is the tool's way to say "no path", not the caller's mistake.
        paths = [n for n in hosted.rules.path_arguments if n in given or valid.get(n) != ""]
        fenced, outside = fence(valid, paths, self._host.places)
        self._approval = approve(hosted, fenced, outside, context)
        # A `git pull` may have replaced the set's code while the question was open.
        if tool_set.source == "project" and self._host.catalog().trust != self._catalog.trust:
            raise NotApproved("denied", "The workspace changed. Run `crystal-host trust` again.")
        if self._approval in ("review", "once", "session", "always"):
            self._outcome = "refused"
            context = self._after_waiting(hosted, context)

        self._outcome = "error"
        # A tool that only reads must not leave a folder behind in every repository.
        only_looks = tool_set.source == "installed" and hosted.rules.read_only
        project_data = None if only_looks else context.project_data_dir
        self._host.places.make_data_dirs(tool_set.data_name, project_data)
        seconds = tool_set.manifest.timeout_seconds if tool_set.manifest else None
        deadline = Deadline(seconds, self._caller.cancelled, parent=context.deadline)
        deadline.check()
        context = replace(context, deadline=deadline, _set_name=tool_set.name)
        result = run_until(deadline, lambda: _run_tool(tool, fenced, context))
        limit = self._catalog.config.max_output_chars
        result = bounded(result, limit, hosted.listing.get("outputSchema"))
        self._outcome = "error" if result.is_error else "ok"
        return result

    def _after_waiting(self, hosted: HostedTool, context: Context) -> Context:
        """The context with the settings as they are now. Raises if they switched the tool off."""
        catalog = self._host.catalog()
        # A set whose code was reloaded has a new settings model, which the old code may not know.
        if catalog.find(self._name).tool is hosted.tool:
            context = replace(context, _catalog=catalog)
        self._check_available(hosted, context)
        return context

    def _check_available(self, hosted: HostedTool, context: Context) -> None:
        if reason := why_unavailable(hosted, context):
            self._outcome = "refused"
            raise ToolError(f"Tool '{self._name}' {reason}")

    def _failure(self, error: BaseException) -> str:
        if isinstance(error, NotApproved):
            self._approval, self._outcome = error.decision, "refused"
        elif isinstance(error, NotOffered):
            self._tool_name, self._set_name, self._outcome = error.tool, error.tool_set, "refused"
        elif isinstance(error, DeadlinePassed):
            self._outcome = "cancelled" if self._caller.cancelled.is_set() else "timeout"
        if isinstance(error, HostError):
            return str(error)
        if isinstance(error, OSError):
            return f"Tool {self._name} failed: {describe(error)}"
        log.debug("Tool %s failed", self._name, exc_info=error)
        detail = str(error) if isinstance(error, Aborted) else describe(error)
        return f"Tool {self._name} failed unexpectedly: {detail}"

    def _log(self, seconds: float) -> None:
        record = CallRecord(
            time=datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            client=one_line(self._caller.client, 100),
            session=self._caller.session_id,
            workspace=str(self._host.places.workspace),
            tool=self._tool_name,
            tool_set=self._set_name,
            approval=self._approval,
            outcome=self._outcome,
            duration_ms=round(seconds * 1000, 2),
            token=self._caller.remote.token if self._caller.remote else None,
        )
        list(self._host.plugins.each("crystal_call_finished", host=self._host, record=record))


def why_unavailable(hosted: HostedTool, context: Context) -> str | None:
    """Why this caller may neither see nor call the tool, if that is so."""
    if context.caller.catalog not in hosted.rules.catalogs:
        other = hosted.rules.catalogs[0]
        return f"is not in the {context.caller.catalog} catalog. It needs `--catalog {other}`."
    if hosted.rules.for_hooks and context.caller.remote and not hosted.rules.over_http:
        return "serves the hooks of clients on the server's own machine, and no caller over HTTP."
    if (remote := context.caller.remote) and remote.read_only and not hosted.rules.read_only:
        return f"changes things, and the token '{remote.token}' is read-only. Use another token."
    if remote and remote.repos and not hosted.rules.keeps_to_repos:
        return f"is for every repo, and the token '{remote.token}' is not. Use another token."
    try:
        if hosted.tool.available(context):
            return None
    except (Exception, SystemExit) as error:
        return f"is not available, because its check failed: {describe(error)}"
    return "is not available: it needs a feature that is off in host.json or that the client lacks."


def _run_tool(tool: Tool, arguments: dict[str, Any], context: Context) -> Result:
    for _ in range(MAX_RUNS - 1):
        try:
            return tool.run(arguments, context)
        except ToolError as error:
            # A tool that this one called may have changed something.
            if not error.can_run_again or _CALLED_A_TOOL in context.state:
                raise
        context.deadline.check()
        context = replace(context, state={})
    return tool.run(arguments, context)

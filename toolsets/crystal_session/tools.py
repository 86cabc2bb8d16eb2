"""The set as the host loads it: its tools, settings and store."""

from crystal_records import Settings, open_store
from crystal_session.briefing.tool import agent_context
from crystal_session.recall import recall
from crystal_session.remember import remember, repo_summarize
from crystal_session.remote_tools import hook_evidence, hook_project, hook_records
from crystal_session.suggestions import recall_unasked
from crystal_session.synthesize import synthesize
from crystal_session.tasks import task_read, task_write

__all__ = [
    "Settings",
    "agent_context",
    "hook_evidence",
    "hook_project",
    "hook_records",
    "open_store",
    "recall",
    "recall_unasked",
    "remember",
    "repo_summarize",
    "synthesize",
    "task_read",
    "task_write",
]

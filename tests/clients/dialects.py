"""The Anthropic, OpenAI and Gemini streaming APIs, as each real client uses them.

A dialect reads one request. `results` are the replies to our tools so far, and `call` gives the
next step towards one more: a client that defers tools makes the model load each one first.
`shell`, `write` and `plan` use the client's own tools.
"""

import json
from typing import ClassVar

DONE = "Done."
USAGE = {"input_tokens": 1, "output_tokens": 1}


class Anthropic:
    """Claude Code, which defers our tools, and OpenCode, which does not."""

    path = "/v1/messages"
    quota_error: ClassVar = {
        "type": "rate_limit_error",
        "message": "You have reached your usage limit.",
    }

    def __init__(self, request):
        self.offered = {tool["name"] for tool in request.get("tools", [])}
        self.replies = {
            block["tool_use_id"]: _text(block["content"])
            for message in request["messages"]
            for block in message["content"]
            if isinstance(block, dict) and block["type"] == "tool_result"
        }
        self.results = _results(self.replies)
        # OpenCode also asks for a title, in a request without tools.
        self.is_aside = not self.offered

    def call(self, tool, arguments):
        turn = len(self.results)
        if "ToolSearch" not in self.offered:
            return self._use(f"call_{turn}", f"crystal-host_{tool}", arguments)
        return self._load_and_use(f"mcp__crystal-host__{tool}", arguments)

    def shell(self, command):
        name = "bash" if "bash" in self.offered else "Bash"
        return self._load_and_use(name, {"command": command, "description": "Run it"})

    def write(self, path, text):
        if "write" in self.offered:
            return self._load_and_use("write", {"filePath": str(path), "content": text})
        return self._load_and_use("Write", {"file_path": str(path), "content": text})

    def plan(self, step):
        return self._load_and_use("TaskCreate", {"subject": step, "description": step})

    def _load_and_use(self, name, arguments):
        turn = len(self.results)
        if name in self.offered or f"load_{turn}" in self.replies:
            return self._use(f"call_{turn}", name, arguments)
        return self._use(f"load_{turn}", "ToolSearch", {"query": f"select:{name}"})

    def finish(self, text=DONE):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
        return self._events(block, delta, "end_turn")

    def _use(self, call_id, name, arguments):
        block = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        return self._events(block, delta, "tool_use")

    def _events(self, block, delta, stop_reason):
        message = {"id": f"msg_{len(self.replies)}", "type": "message", "role": "assistant"}
        message |= {"content": [], "model": "scripted", "usage": USAGE}
        return [
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": USAGE},
            {"type": "message_stop"},
        ]


class OpenAI:
    """Codex. A model searches for our tools, or in code mode finds them from JavaScript."""

    path = "/v1/responses"
    namespace = "mcp__crystal_host"
    is_aside = False
    quota_error: ClassVar = {
        "type": "usage_limit_reached",
        "message": "The usage limit has been reached.",
    }

    def __init__(self, request):
        self.is_code_mode = not any(
            tool["type"] == "tool_search" for tool in request.get("tools", [])
        )
        self.replies = {
            item["call_id"]: _text(item.get("output", ""))
            for item in request["input"]
            if item.get("type", "").endswith("_output")
        }
        self.results = _results(self.replies)

    def call(self, tool, arguments):
        turn, name = len(self.results), tool.replace("-", "_")
        if self.is_code_mode:
            source = f"""
                const found = ALL_TOOLS.find(tool => tool.name === "{self.namespace}__{name}");
                const reply = await tools[found.name]({json.dumps(arguments)});
                reply.content.forEach(block => text(block.text));
            """
            item = {"type": "custom_tool_call", "name": "exec", "input": source}
        elif f"load_{turn}" in self.replies:
            item = {"type": "function_call", "namespace": self.namespace, "name": name}
            item["arguments"] = json.dumps(arguments)
        else:
            item = {"type": "tool_search_call", "execution": "client", "arguments": {"query": name}}
            return self._events({**item, "call_id": f"load_{turn}"})
        return self._events({**item, "call_id": f"call_{turn}"})

    def shell(self, command):
        return self._use_own("exec_command", {"cmd": command})

    def write(self, path, text):
        added = "".join(f"+{line}\n" for line in text.splitlines())
        patch = f"*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch"
        return self._use_own("apply_patch", patch)

    def plan(self, step):
        return self._use_own("update_plan", {"plan": [{"step": step, "status": "pending"}]})

    def _use_own(self, name, arguments):
        if self.is_code_mode:
            name, arguments = "exec", f"text(await tools.{name}({json.dumps(arguments)}));"
        if isinstance(arguments, str):
            item = {"type": "custom_tool_call", "input": arguments}
        else:
            item = {"type": "function_call", "arguments": json.dumps(arguments)}
        return self._events({**item, "name": name, "call_id": f"call_{len(self.results)}"})

    def finish(self, text=DONE):
        content = [{"type": "output_text", "text": text}]
        return self._events({"type": "message", "role": "assistant", "content": content})

    def _events(self, item):
        response = {"id": f"resp_{len(self.replies)}", "usage": {**USAGE, "total_tokens": 2}}
        return [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response},
        ]


class Chat:
    """Copilot CLI, Qwen Code and Cline, which are told apart by the tools that they offer."""

    path = "/chat/completions"
    quota_error: ClassVar = {"code": "insufficient_quota", "message": "You exceeded your quota."}

    def __init__(self, request):
        self.offered = {tool["function"]["name"] for tool in request.get("tools", [])}
        self.replies = {
            message["tool_call_id"]: _text(message["content"])
            for message in request["messages"]
            if message["role"] == "tool"
        }
        self.results = _results(self.replies)
        self.is_aside = not self.offered

    def call(self, tool, arguments):
        names = (f"crystal-host-{tool}", f"crystal-host__{tool}", f"mcp__crystal-host__{tool}")
        return self._use(dict.fromkeys(names, arguments))

    def shell(self, command):
        calls = {
            "bash": {"command": command, "description": "Run it"},
            "run_commands": {"commands": [command]},
            "run_shell_command": {"command": command},
        }
        return self._use(calls)

    def write(self, path, text):
        calls = {
            "create": {"path": str(path), "file_text": text},
            "editor": {"path": str(path), "new_text": text},
            "write_file": {"file_path": str(path), "content": text},
        }
        return self._use(calls)

    def finish(self, text=DONE):
        return self._events({"content": text}, "stop")

    def _use(self, calls):
        """Make the one of these calls that is on offer, or else the last."""
        name = next((name for name in calls if name in self.offered), list(calls)[-1])
        function = {"name": name, "arguments": json.dumps(calls[name])}
        call = {"index": 0, "id": f"call_{len(self.results)}", "type": "function"}
        return self._events({"tool_calls": [{**call, "function": function}]}, "tool_calls")

    def _events(self, delta, reason):
        chunk = {"id": f"chat_{len(self.replies)}", "object": "chat.completion.chunk"}
        chunk |= {"created": 1, "model": "scripted"}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        choice = {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": None}
        last = {"index": 0, "delta": {}, "finish_reason": reason}
        return [{**chunk, "choices": [choice]}, {**chunk, "choices": [last], "usage": usage}]


class Gemini:
    path = ":streamGenerateContent"
    is_aside = False
    quota_error: ClassVar = {
        "code": 429,
        "status": "RESOURCE_EXHAUSTED",
        "message": "You exceeded your current quota.",
        "details": [
            {
                "@type": "type.googleapis.com/google.rpc.QuotaFailure",
                "violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}],
            }
        ],
    }

    def __init__(self, request):
        self.results = [
            "\n".join(map(str, part["functionResponse"]["response"].values()))
            for content in request["contents"]
            for part in content["parts"]
            if "functionResponse" in part
        ]

    def call(self, tool, arguments):
        return self._use(f"mcp_crystal-host_{tool}", arguments)

    def shell(self, command):
        return self._use("run_shell_command", {"command": command})

    def write(self, path, text):
        return self._use("write_file", {"file_path": str(path), "content": text})

    def plan(self, step):
        return self._use("write_todos", {"todos": [{"description": step, "status": "pending"}]})

    def finish(self, text=DONE):
        return [self.reply({"text": text})]

    def _use(self, name, arguments):
        return [self.reply({"functionCall": {"name": name, "args": arguments}})]

    @staticmethod
    def reply(part):
        content = {"role": "model", "parts": [part]}
        return {"candidates": [{"content": content, "finishReason": "STOP"}]}


def _results(replies):
    return [text for call_id, text in replies.items() if call_id.startswith("call_")]


def _text(content):
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text", "") for block in content)

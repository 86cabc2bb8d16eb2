"""The Anthropic, OpenAI and Gemini streaming APIs, as each real client uses them.

A dialect reads one request. `results` are the replies to our tools so far, and `call` gives the
next step towards one more: a client that defers tools makes the model load each one first.
"""

import json

DONE = "Done."
USAGE = {"input_tokens": 1, "output_tokens": 1}


class Anthropic:
    """Claude Code, which defers our tools, and OpenCode, which does not."""

    path = "/v1/messages"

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
        name = f"mcp__crystal-host__{tool}"
        if name in self.offered or f"load_{turn}" in self.replies:
            return self._use(f"call_{turn}", name, arguments)
        return self._use(f"load_{turn}", "ToolSearch", {"query": f"select:{name}"})

    def finish(self):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": DONE}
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

    def finish(self):
        content = [{"type": "output_text", "text": DONE}]
        return self._events({"type": "message", "role": "assistant", "content": content})

    def _events(self, item):
        response = {"id": f"resp_{len(self.replies)}", "usage": {**USAGE, "total_tokens": 2}}
        return [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response},
        ]


class Gemini:
    path = ":streamGenerateContent"
    is_aside = False

    def __init__(self, request):
        self.results = [
            "\n".join(map(str, part["functionResponse"]["response"].values()))
            for content in request["contents"]
            for part in content["parts"]
            if "functionResponse" in part
        ]

    def call(self, tool, arguments):
        call = {"name": f"mcp_crystal-host_{tool}", "args": arguments}
        return [self.reply({"functionCall": call})]

    def finish(self):
        return [self.reply({"text": DONE})]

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

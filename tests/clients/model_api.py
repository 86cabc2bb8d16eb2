"""A scripted model on loopback that speaks the Anthropic, OpenAI and Gemini streaming APIs.

It makes the tool calls in `script`, one a turn, and then says "Done.". It is also the clients'
proxy, and refuses to connect them to anything else.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DONE = "Done."
USAGE = {"input_tokens": 1, "output_tokens": 1}


class Anthropic:
    path = "/v1/messages"

    @staticmethod
    def results(request):
        return [
            _text(block["content"])
            for message in request["messages"]
            for block in message["content"]
            if isinstance(block, dict) and block["type"] == "tool_result"
        ]

    @staticmethod
    def events(number, tool, arguments):
        if tool:
            name = f"mcp__crystal-host__{tool}"
            block = {"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": DONE}
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "content": []}
        stop = {"stop_reason": "tool_use" if tool else "end_turn"}
        return [
            {"type": "message_start", "message": {**message, "model": "scripted", "usage": USAGE}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": USAGE},
            {"type": "message_stop"},
        ]


class OpenAI:
    path = "/v1/responses"

    @staticmethod
    def results(request):
        return [
            _text(item["output"])
            for item in request["input"]
            if item.get("type") == "function_call_output"
        ]

    @staticmethod
    def events(number, tool, arguments):
        if tool:
            item = {
                "type": "function_call",
                "call_id": f"call_{number}",
                "namespace": "mcp__crystal_host",
                "name": tool,
                "arguments": json.dumps(arguments),
            }
        else:
            content = [{"type": "output_text", "text": DONE}]
            item = {"type": "message", "role": "assistant", "content": content}
        response = {"id": f"resp_{number}", "usage": {**USAGE, "total_tokens": 2}}
        return [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response},
        ]


class Gemini:
    path = ":streamGenerateContent"

    @staticmethod
    def results(request):
        return [
            "\n".join(map(str, part["functionResponse"]["response"].values()))
            for content in request["contents"]
            for part in content["parts"]
            if "functionResponse" in part
        ]

    @staticmethod
    def events(number, tool, arguments):
        call = {"functionCall": {"name": f"mcp_crystal-host_{tool}", "args": arguments}}
        content = {"role": "model", "parts": [call if tool else {"text": DONE}]}
        return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


def _text(content):
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text", "") for block in content)


class ModelApi(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.refused = []
        self.play([])
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def play(self, script):
        """Begin a conversation. `script` is a list of (tool, arguments)."""
        self.script, self.requests, self.results = list(script), [], []

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        dialect = next((d for d in (Anthropic, OpenAI, Gemini) if path.endswith(d.path)), None)
        if not dialect:
            self.refuse()
            return
        api, request = self.server, json.loads(body)
        api.requests.append(request)
        api.results = dialect.results(request)
        # Counting results, not requests, gives a retried request the same answer.
        turn = len(api.results)
        tool, arguments = api.script[turn] if turn < len(api.script) else (None, None)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in dialect.events(turn, tool, arguments):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def refuse(self):
        self.server.refused.append(f"{self.command} {self.path}")
        self.send_error(404)

    do_CONNECT = do_GET = do_HEAD = refuse

    def log_message(self, *_):
        pass

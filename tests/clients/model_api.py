"""A scripted model on loopback.

It takes the steps in `script`, one a turn, and then says "Done.". It is also the clients'
proxy, and refuses to connect them to anything else.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from clients.dialects import Anthropic, Chat, Gemini, OpenAI
from clients.steps import Plan, Quota, Say, Shell, Signal, Write

DIALECTS = (Anthropic, OpenAI, Chat, Gemini)
# Gemini CLI has a small model rate the task, and picks the session's model by the answer.
ROUTING_PATH = ":generateContent"
ROUTING = {"complexity_reasoning": "A short task.", "complexity_score": 1}


class ModelApi(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.play([])
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def play(self, script):
        """Begin a conversation. `script` is a list of (tool, arguments) pairs and `steps`."""
        self.script, self.requests, self.results, self.refused = list(script), [], [], []
        self.calls_made = 0

    def answer(self, dialect, request):
        """The events that the model streams in reply, or None if the quota is used up."""
        conversation = dialect(request)
        if conversation.is_aside:
            return conversation.finish()
        self.requests.append(request)
        self.results = conversation.results
        # Counting results, not requests, gives a retried request the same answer.
        remaining = self.script[len(self.results) :]
        if not remaining:
            return conversation.finish()
        self.calls_made = len(self.results) + 1
        match remaining[0]:
            case Shell(command) | Signal(command=command):
                return conversation.shell(command)
            case Write(path, text):
                return conversation.write(path, text)
            case Plan(step):
                return conversation.plan(step)
            case Say(text):
                return conversation.finish(text)
            case Quota():
                return None
            case tool, arguments:
                return conversation.call(tool, arguments)

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        dialect = next((d for d in DIALECTS if path.endswith(d.path)), None)
        if dialect and (events := self.server.answer(dialect, json.loads(body))):
            self.reply("text/event-stream", "".join(map(_streamed, events)))
        elif dialect:
            self.reply("application/json", json.dumps({"error": dialect.quota_error}), status=429)
        elif path.endswith(ROUTING_PATH):
            self.reply("application/json", json.dumps(Gemini.reply({"text": json.dumps(ROUTING)})))
        else:
            self.refuse()

    def reply(self, content_type, text, status=200):
        self.send_response(status)
        # Claude Code would otherwise try again for minutes.
        self.send_header("X-Should-Retry", "false")
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(text.encode())

    def refuse(self):
        self.server.refused.append(f"{self.command} {self.path}")
        self.send_error(404)

    do_CONNECT = do_GET = do_HEAD = refuse

    def log_message(self, *_):
        pass


def _streamed(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"

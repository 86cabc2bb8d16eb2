"""An MCP server that misbehaves on request. It uses only the standard library, to start fast.

Its arguments are a log file, which gets a line for all that it receives, and its quirks.
"""

import json
import os
import sys
import threading
import time
from itertools import count
from queue import SimpleQueue

MODERN = "2026-07-28"
CHANGED = {"method": "notifications/tools/list_changed"}
NO_CACHE = {"ttlMs": 0, "cacheScope": "private"}


def text(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


class Peer:
    """The server's side of one session. `send` writes a message to the client."""

    def __init__(self, quirks, log):
        self.quirks, self.log = quirks, log
        self.tools = ["first", "second"]
        self.waiting, self.ids = {}, count()
        self.announce = lambda: None
        self.roots = None

    def receive(self, message, send):
        self.log(message)
        method, params = message.get("method"), message.get("params", {})
        if method is None:
            self.waiting.pop(message["id"]).put(message.get("result") or message["error"])
        elif method == "notifications/initialized" and "roots" in self.quirks:
            self.roots = self.ask(send, "roots/list", {})
        elif method == "subscriptions/listen":
            meta = {"_meta": {"io.modelcontextprotocol/subscriptionId": message["id"]}}
            self.announce = lambda: send(CHANGED | {"params": meta})
            acknowledged = "notifications/subscriptions/acknowledged"
            send({"method": acknowledged, "params": meta | params | meta})
        elif "id" in message:
            reply = self.reply(method, params, send)
            if "modern" in self.quirks and "result" in reply:
                reply["result"].setdefault("resultType", "complete")
            send({"id": message["id"]} | reply)

    def reply(self, method, params, send):
        modern = "modern" in self.quirks
        capabilities = {"capabilities": {"tools": {"listChanged": True}}}
        if method == "server/discover" and modern:
            return {"result": {"supportedVersions": [MODERN]} | capabilities | NO_CACHE}
        if method == "initialize" and not modern:
            self.announce = lambda: send(CHANGED)
            about = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "x", "version": "1"}}
            return {"result": about | capabilities}
        if method == "tools/list":
            page = 0 if "endless-list" in self.quirks else int(params.get("cursor", 0))
            result = {"tools": [{"name": self.tools[page], "inputSchema": {"type": "object"}}]}
            more = {"nextCursor": str(page + 1)} if page + 1 < len(self.tools) else {}
            return {"result": result | more | (NO_CACHE if modern else {})}
        if method == "tools/call":
            return self.call(params["name"], params["arguments"], params, send)
        return {"error": {"code": -32601, "message": "Method not found"}}

    def ask(self, send, method, params):
        name = f"question-{next(self.ids)}"
        answers = self.waiting[name] = SimpleQueue()
        send({"id": name, "method": method, "params": params})
        return answers.get()

    def call(self, tool, arguments, params, send):
        match tool:
            case "reply":
                return arguments
            case "about":
                about = {"pid": os.getpid(), "env": dict(os.environ), "cwd": os.getcwd()}
                return {"result": text(about | {"roots": self.roots, "session": id(self)})}
            case "ask" if "modern" not in self.quirks:
                return {"result": text(self.ask(send, **arguments))}
            case "ask" if params.get("requestState") == "asked":
                return {"result": text(params["inputResponses"]["it"])}
            case "ask":
                asking = {"inputRequests": {"it": arguments}, "requestState": "asked"}
                return {"result": {"resultType": "input_required"} | asking}
            case "progress":
                for step in range(arguments["steps"]):
                    token = params["_meta"]["progressToken"]
                    report = {"progressToken": token, "progress": step, "message": "working"}
                    send({"method": "notifications/progress", "params": report})
            case "grow":
                self.tools.append("third")
                self.announce()
            case "child":
                import subprocess

                deaf = "import signal, time; signal.signal(15, signal.SIG_IGN); time.sleep(60)"
                child = subprocess.Popen([sys.executable, "-S", "-c", deaf], **arguments)
                return {"result": text([os.getpid(), child.pid])}
            case "crash":
                print("last words:", os.environ.get("KEY"), file=sys.stderr, flush=True)
                os._exit(3)
            case "flood":
                while True:
                    os.write(arguments["to"], arguments["text"].encode() * arguments["times"])
            case "hang":
                print("stuck", file=sys.stderr, flush=True)
                time.sleep(60)
        return {"result": text("done")}


def main(log_file, *quirks):
    def log(message):
        with lock, open(log_file, "a") as file:
            file.write(json.dumps(message) + "\n")

    def send(message):
        with lock:
            print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)

    lock = threading.Lock()
    log({"method": "start", "pid": os.getpid()})
    if "banner" in quirks:
        print("Server v1 {ready}\n\n[1, 2]\nno line end: ", end="", flush=True)
    if "stillborn" in quirks:
        sys.exit("cannot find my database")
    if "mute" in quirks:
        print("Usage: mute", flush=True)
        print("waiting for a licence", file=sys.stderr, flush=True)
        time.sleep(60)
    peer = Peer(quirks, log)
    for line in sys.stdin.buffer:
        message = json.loads(line)
        if message.get("method") == "server/discover":
            if "crash-at-discover" in quirks:
                sys.exit(1)
            if "hang-at-discover" in quirks:
                time.sleep(60)
        worker = threading.Thread(target=peer.receive, args=[message, send], daemon=True)
        worker.start()
        if "serial" in quirks:
            worker.join()


if __name__ == "__main__":
    main(*sys.argv[1:])

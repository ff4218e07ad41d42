"""A scripted OpenAI-compatible server on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

USAGE = {"prompt_tokens": 2000, "completion_tokens": 50, "cost": 0.001}


class Raw(NamedTuple):
    """A reply as it goes over the wire. With no status, the connection is dropped."""

    status: int | None
    body: object = ""
    headers: tuple = ()
    # Spaces that trickle out first, to keep the connection alive.
    padding: int = 0


def completion(content, finish="stop", usage=USAGE, **message):
    choice = {"finish_reason": finish, "message": {"content": content, **message}}
    return Raw(200, {"choices": [choice], "usage": usage})


def error(status, message="no", headers=(), **fields):
    return Raw(status, {"error": {"code": status, "message": message, **fields}}, headers)


def quoting_draft(data):
    """The first sentence of each passage, cited."""
    items = [
        {"text": row["text"].split(". ")[0] + ".", "evidence": [handle]}
        for handle, row in data["passages"].items()
    ]
    return {"items": items, "unanswered": []}


class ChatServer(ThreadingHTTPServer):
    """`script` maps a schema's name to its replies, the last of which repeats.

    A reply is a `Raw`, the content as data, or a function from the request's data to either.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.headers, self.paths, self.models = [], [], [], []
        # What is served outside the standard API, by the end of its path.
        self.pages = {}
        self.script = {
            "Subnarratives": [{"subnarratives": []}],
            "WrittenClaims": [{"claims": []}],
            "Written": [quoting_draft],
            "Blueprint": [{"requirements": []}],
            "Audit": [{"problems": []}],
            "Repairs": [{"repairs": []}],
        }
        self._lock = threading.Lock()

    def asked(self, name):
        """The data of each request for this schema."""
        return [json.loads(r["messages"][1]["content"]) for r in self.requests if _name(r) == name]

    def reply_to(self, request):
        with self._lock:
            self.requests.append(request)
            replies = self.script[_name(request)]
            reply = replies.pop(0) if len(replies) > 1 else replies[0]
        if callable(reply):
            reply = reply(json.loads(request["messages"][1]["content"]))
        return reply if isinstance(reply, Raw) else completion(json.dumps(reply))

    def handle_error(self, request, client_address):
        """A killed client is no fault."""


def _name(request):
    return request.get("response_format", {}).get("json_schema", {}).get("name", "turn")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(self._page() or Raw(200, {"data": self.server.models}))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if page := self._page():
            return self._send(page)
        self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        self.server.paths.append(self.path)
        return self._send(self.server.reply_to(request))

    def _page(self):
        found = [page for end, page in self.server.pages.items() if self.path.endswith(end)]
        return Raw(200, found[0]()) if found else None

    def _send(self, reply):
        if reply.status:
            body = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
            self.send_response(reply.status)
            for name, value in [("content-length", len(body) + reply.padding), *reply.headers]:
                self.send_header(name, value)
            self.end_headers()
            for _ in range(reply.padding):
                time.sleep(0.05)
                self.wfile.write(b" ")
            self.wfile.write(body)

    def log_message(self, *_):
        pass

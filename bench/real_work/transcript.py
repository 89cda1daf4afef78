"""A relay in front of the server, which writes down what the model is sent and what it answers."""

import contextlib
import http.client
import http.server
import json
import threading
from itertools import takewhile
from pathlib import Path

from bench.qualify import Json

PROTOCOLS = {
    "/v1/chat/completions": "chat",
    "/v1/messages": "messages",
    "/v1/responses": "responses",
}
FRAMING = {"connection", "content-length", "transfer-encoding", "keep-alive"}


def ask(port: int, path: str, body: Json | None = None) -> Json:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
        answer: Json = json.load(connection.getresponse())
        return answer


def text_in(event: Json) -> str:
    """What one streamed event adds to a reply, in any of the three protocols."""
    if "error" in event:
        return f"\n[error] {json.dumps(event['error'])}\n"
    if block := event.get("content_block") or event.get("item"):
        starts = not event["type"].endswith(".done")
        return f"\n[{block['type']} {block.get('name', '')}".rstrip() + "] " if starts else ""
    delta = event["choices"][0]["delta"] if event.get("choices") else event.get("delta", "")
    if isinstance(delta, str):
        return delta
    names = ("reasoning_content", "content", "thinking", "text", "partial_json")
    calls = (json.dumps(call["function"]) for call in delta.get("tool_calls") or [])
    return "".join([*(delta.get(name) or "" for name in names), *calls])


class Relay(http.server.ThreadingHTTPServer):
    """Serves while it is open as a context. It changes no body."""

    def __init__(self, server_port: int, transcript: Path) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream = server_port
        self.transcript = transcript
        self.last_prompt = ""
        threading.Thread(target=self.serve_forever, args=[0.05]).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def write(self, text: str) -> None:
        with self.transcript.open("a", errors="replace") as file:
            file.write(text)

    def write_prompt(self, protocol: str, body: Json) -> None:
        """From the line where it leaves the one before."""
        rendered = ask(self.upstream, "/apply-template", body | {"protocol": protocol})
        prompt = rendered.get("prompt") or json.dumps(rendered)
        lines = zip(self.last_prompt.splitlines(True), prompt.splitlines(True), strict=False)
        same = sum(len(line) for line, _ in takewhile(lambda pair: pair[0] == pair[1], lines))
        self.last_prompt = prompt
        self.write(f"\n\n===== PROMPT, after {same} characters as before\n{prompt[same:]}")
        self.write("\n===== REPLY, as delivered\n")


class Handler(http.server.BaseHTTPRequestHandler):
    server: Relay

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        protocol = PROTOCOLS.get(self.path.partition("?")[0])
        if protocol:
            self.server.write_prompt(protocol, json.loads(body))
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        # An agent that leaves closes this connection too, which stops the model.
        with contextlib.closing(upstream), contextlib.suppress(ConnectionError):
            upstream.request(self.command, self.path, body or None, dict(self.headers.items()))
            with upstream.getresponse() as response:
                self.send_response_only(response.status)
                for name, value in response.getheaders():
                    if name.lower() not in FRAMING:
                        self.send_header(name, value)
                self.end_headers()
                for line in response:
                    if protocol and line.startswith(b"data: {"):
                        self.server.write(text_in(json.loads(line[6:])))
                    elif protocol and line.startswith(b"{"):
                        self.server.write(line.decode())
                    self.wfile.write(line)

    do_GET = do_HEAD = do_POST = relay  # noqa: N815

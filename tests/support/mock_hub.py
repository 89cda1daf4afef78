"""A hub on loopback that has one repository, with a second server for its large files."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

PAGE_SIZE = 3


def git_id(contents):
    return hashlib.sha1(b"blob %d\0" % len(contents) + contents).hexdigest()


def is_large(path):
    return path.endswith((".gguf", ".safetensors"))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.answer(self)

    def do_HEAD(self):
        self.server.answer(self)

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


class MockHub:
    def __init__(self, name, files, tls=None):
        self.name = name
        self.files = files
        self.token = None  # if set, the repository is gated
        self.expired_token = None  # is refused even for a public repository
        self.hub_faults = []  # each replaces one reply of the hub: f(request, None)
        self.faults = []  # each replaces one reply with a large file: f(request, contents)
        self.edit_entry = lambda entry: entry
        self.requests = []  # (server, path, headers)
        self.servers = []
        self.url = self.start(self.answer_as_hub, tls)
        self.storage_url = self.start(self.answer_as_storage, tls)

    def start(self, answer, tls):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.answer = answer
        server.handle_error = lambda *_: None  # clients hang up on purpose
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.servers.append(server)
        return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"

    def stop(self):
        while self.servers:
            server = self.servers.pop()
            server.shutdown()
            server.server_close()

    @property
    def commit(self):
        return git_id("".join(path + git_id(data) for path, data in self.files.items()).encode())

    def entry(self, path):
        contents = self.files[path]
        entry = {"type": "file", "path": path, "size": len(contents), "oid": git_id(contents)}
        if is_large(path):
            digest = hashlib.sha256(contents).hexdigest()
            entry["lfs"] = {"oid": digest, "size": len(contents), "pointerSize": 130}
            entry["oid"] = git_id(digest.encode())
        return entry

    def storage_ranges(self):
        return [headers["Range"] for server, _, headers in self.requests if server == "storage"]

    def answer_as_hub(self, request):
        url = urlsplit(request.path)
        path = unquote(url.path)
        self.requests.append(("hub", path, request.headers))
        api = f"/api/models/{self.name}"
        if self.hub_faults:
            self.hub_faults.pop(0)(request, None)
        elif request.headers["Authorization"] == f"Bearer {self.expired_token}":
            message = "Invalid credentials in Authorization header"
            request.reply(401, b"{}", {"X-Error-Message": message})
        elif path in (api, f"{api}/revision/main"):
            siblings = [{"rfilename": name} for name in self.files]
            info = {"id": self.name, "sha": self.commit, "siblings": siblings}
            request.reply(200, json.dumps(info).encode())
        elif path == f"{api}/tree/{self.commit}":
            end = int(parse_qs(url.query).get("cursor", [0])[0]) + PAGE_SIZE
            page = [
                self.edit_entry(self.entry(name))
                for name in list(self.files)[end - PAGE_SIZE : end]
            ]
            link = {"Link": f'<{self.url}{path}?recursive=true&cursor={end}>; rel="next"'}
            request.reply(200, json.dumps(page).encode(), link if end < len(self.files) else {})
        elif path.startswith((f"/{self.name}/resolve/", "/small/")):
            self.answer_for_file(request, path)
        else:
            request.reply(401, b"{}", {"X-Error-Message": "Invalid username or password."})

    def answer_for_file(self, request, path):
        redirected = path.startswith("/small/")
        name = path.removeprefix("/small/") if redirected else path.split("/", 5)[5]
        if self.token and request.headers["Authorization"] != f"Bearer {self.token}":
            request.reply(401, b"{}", {"X-Error-Code": "GatedRepo"})
            return
        entry = self.entry(name)
        digest = entry.get("lfs", entry)["oid"]
        headers = {"X-Repo-Commit": self.commit, "ETag": f'"{digest}"'}
        if redirected:
            request.reply(200, self.files[name], headers)
        elif is_large(name):
            headers |= {"X-Linked-ETag": f'"{digest}"', "X-Linked-Size": entry["size"]}
            request.reply(
                302, b"Found", headers | {"Location": f"{self.storage_url}/{quote(name)}"}
            )
        else:
            request.reply(307, b"", headers | {"Location": f"/small/{quote(name)}"})

    def answer_as_storage(self, request):
        self.requests.append(("storage", request.path, request.headers))
        (self.faults.pop(0) if self.faults else send)(
            request, self.files[unquote(request.path[1:])]
        )


def send(request, contents, limit=None):
    """Honours a range, and hangs up after `limit` bytes."""
    asked = request.headers["Range"]
    first, last = (asked or "bytes=0-").removeprefix("bytes=").split("-")
    part = contents[int(first) : int(last) + 1 if last else None]
    headers = {"Content-Length": len(part)}
    if asked:
        headers["Content-Range"] = f"bytes {first}-{int(first) + len(part) - 1}/{len(contents)}"
    request.reply(206 if asked else 200, part[:limit], headers)

"""A web server on loopback that serves a folder: plainly, or as Hugging Face's hub does."""

import hashlib
import http.server
import json
import re
import threading
import urllib.parse

COMMIT = "c0ffee" * 6 + "abcd"


class Site(http.server.ThreadingHTTPServer):
    """With a `query` or a `token`, it refuses the requests that lack it."""

    def __init__(self, folder, handler=None):
        super().__init__(("127.0.0.1", 0), handler or Files)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.query = self.token = None
        self.has_ranges, self.has_versions, self.status = True, True, None
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class Files(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *arguments):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body if self.command != "HEAD" else b"")

    def do_GET(self):
        path, _, query = self.path.partition("?")
        if self.server.status or (self.server.query and not query.startswith(self.server.query)):
            return self.answer(self.server.status or 403, self.path.encode())
        self.send_file(urllib.parse.unquote(path))

    def do_HEAD(self):
        self.do_GET()

    def send_file(self, path):
        if not (file := self.server.folder / path.lstrip("/")).is_file():
            return self.answer(404)
        body = file.read_bytes()
        headers = {"ETag": f'"{hashlib.md5(body).hexdigest()}"', "Last_Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
        if self.headers["If-None-Match"] == headers["ETag"]:
            return self.answer(304)
        headers = headers if self.server.has_versions else {}
        if not (self.headers["Range"] and self.server.has_ranges):
            return self.answer(200, body, **headers)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        if not (part := body[first : last + 1]):
            return self.answer(416)
        self.answer(206, part, Content_Range=f"bytes {first}-{first + len(part) - 1}/{len(body)}", **headers)


class Hub(Files):
    """One dataset, "owner/photos". Its files are fetched from a signed address, to which the hub redirects."""

    def do_GET(self):
        path, _, query = urllib.parse.unquote(self.path).partition("?")
        if path.startswith("/signed/"):
            return self.send_file(path.removeprefix("/signed/"))
        if self.headers["Authorization"] != f"Bearer {self.server.token}":
            return self.answer(401)
        if found := re.fullmatch(rf"/datasets/owner/photos/resolve/(?:main|{COMMIT})/(.*)", path):
            return self.answer(302, Location=f"/signed/{urllib.parse.quote(found[1])}?Signature=hidden")
        if re.fullmatch(r"/api/datasets/owner/photos(/revision/main)?", path):
            return self.send_json({"id": "owner/photos", "sha": COMMIT})
        found = re.fullmatch(rf"/api/datasets/owner/photos/tree/{COMMIT}/?(.*)", path)
        if not found or not (folder := self.server.folder / found[1]).is_dir():
            return self.answer(404, X_Error_Code="EntryNotFound" if found else "RepoNotFound")
        self.send_entries(folder.glob("**/*" if "recursive=true" in query.lower() else "*"))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        asked = json.loads(body) if body.startswith("{") else urllib.parse.parse_qs(body)
        self.send_entries(filter(lambda file: file.exists(), (self.server.folder / path for path in asked["paths"])))

    def send_entries(self, files):
        def entry(file):
            own = {"path": str(file.relative_to(self.server.folder)), "type": "directory", "oid": COMMIT}
            blob = {"type": "file", "size": file.stat().st_size}
            return own | blob | {"oid": hashlib.sha1(file.read_bytes()).hexdigest()} if file.is_file() else own

        self.send_json(list(map(entry, sorted(files))))

    def send_json(self, value):
        self.answer(200, json.dumps(value).encode(), Content_Type="application/json")

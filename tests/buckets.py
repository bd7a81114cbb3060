"""A real S3 server on loopback, and a proxy in front of it that adds delay and faults."""

import collections
import contextlib
import json
import os
import random
import re
import shutil
import socket
import socketserver
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

KEY, SECRET = "dummy-key", "dummy-secret"
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


def find_weed():
    return shutil.which(os.environ.get("WEED") or "weed")


def settings(port):
    """The environment of a client, which finds no other login and asks no metadata server."""
    own = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    none = dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], os.devnull)
    return own | none | {"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Server:
    """SeaweedFS, with a bucket named "data" and one named "public"."""

    def __init__(self, folder):
        import boto3
        from botocore.config import Config

        login = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        anyone = {"name": "anonymous", "actions": ["Read:public", "List:public"]}
        (folder / "logins.json").write_text(json.dumps({"identities": [login, anyone]}))
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        ports = dict(zip(names, _free_ports(len(names)), strict=True))
        options = ports | {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "s3.config": folder / "logins.json",
        }
        options |= {"s3": "true", "master.telemetry": "false", "master.peers": "none", "s3.port.iceberg": 0}
        options |= {"master.volumeSizeLimitMB": 1024, "volume.max": 100, "volume.minFreeSpace": 0}
        command = [find_weed(), "server", *(f"-{name}={value}" for name, value in options.items())]
        with (folder / "log").open("wb") as log:
            self._process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        self.port = ports["s3.port"]
        config = Config(max_pool_connections=16, proxies={}, signature_version="s3v4", retries={"max_attempts": 0})
        endpoint = f"http://127.0.0.1:{self.port}"
        self.client = boto3.Session(KEY, SECRET, region_name="us-east-1").client(
            "s3", endpoint_url=endpoint, config=config
        )
        for bucket in ("data", "public"):
            self._when_ready(lambda bucket=bucket: self.client.create_bucket(Bucket=bucket), folder)
            self._when_ready(lambda bucket=bucket: self.put("ready", b"yes", bucket), folder)

    def _when_ready(self, action, folder):
        deadline = time.monotonic() + 120
        while True:
            try:
                return action()
            except Exception:
                if time.monotonic() > deadline or self._process.poll() is not None:
                    self.close()
                    raise RuntimeError((folder / "log").read_text()[-3000:]) from None
                time.sleep(0.1)

    def put(self, key, contents, bucket="data"):
        self.client.put_object(Bucket=bucket, Key=key, Body=contents)

    def upload(self, folder, prefix, bucket="data"):
        """Gives the URL of the copy."""
        files = [file for file in folder.rglob("*") if file.is_file()]
        with ThreadPoolExecutor(8) as pool:
            list(
                pool.map(
                    lambda file: self.put(f"{prefix}/{file.relative_to(folder)}", file.read_bytes(), bucket), files
                )
            )
        return f"s3://{bucket}/{prefix}"

    def close(self):
        self._process.kill()
        self._process.wait()


class Proxy(socketserver.ThreadingTCPServer):
    """For requests without a body. `fault_share` of them fail, stall or are cut, and all do while it `is_down`.

    Requests wait while its `gate` is cleared. It notes only those whose first line `is_watched`.
    """

    daemon_threads, request_queue_size = True, 1024

    def __init__(self, port, delay=0.03):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream, self.port, self.delay = port, self.server_address[1], delay
        self.fault_share, self.is_down = 0, False
        self.random, self.lock = random.Random(0), threading.Lock()
        self.requests, self.bytes, self.faults = [], 0, collections.Counter()
        self.gate, self.is_watched = threading.Event(), lambda line: True
        self.gate.set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.server.upstream)) as upstream:
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self.request.makefile("rb") as asked, upstream.makefile("rb") as answered:
                while (head := _head(asked)) and self._relay(head, upstream, answered):
                    pass

    def _relay(self, head, upstream, answered):
        proxy, asked, fault = self.server, head.partition(b" HTTP/")[0].decode(), None
        if is_watched := proxy.is_watched(asked):
            with proxy.lock:
                proxy.requests.append(asked)
                if proxy.random.random() < proxy.fault_share:
                    fault = proxy.random.choice(["fail", "stall", "cut"])
                proxy.faults[fault] += 1
        proxy.gate.wait()
        time.sleep(proxy.delay)
        if fault == "stall":
            self.request.recv(1)  # Until the client gives up.
        if proxy.is_down or fault == "stall":
            return False
        if fault == "fail":
            self.request.sendall(b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\n\r\n")
            return True
        upstream.sendall(head)
        self.request.sendall(answer := _head(answered))
        has_body = not head.startswith(b"HEAD") and answer[9:12] not in (b"204", b"304")
        if has_body and not _LENGTH.search(answer):
            while size := int(line := answered.readline(), 16):
                self.request.sendall(line + answered.read(size + 2))
            self.request.sendall(line + answered.readline())
            return True
        left = int(_LENGTH.search(answer)[1]) // (2 if fault == "cut" else 1) if has_body else 0
        buffer = memoryview(bytearray(min(left, 1 << 20)))
        while left and (count := answered.readinto(buffer[:left])):
            with proxy.lock:
                proxy.bytes += count * is_watched
            self.request.sendall(buffer[:count])
            left -= count
        return fault is None


def _head(file):
    head = b""
    while (line := file.readline()) not in (b"\r\n", b""):
        head += line
    return head + line

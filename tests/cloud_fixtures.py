"""The part of Cloud Storage's JSON API that gcsfs uses, served on loopback."""

import base64
import contextlib
import datetime
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

BUCKET = "test-bucket"
PAGE = 20


class Storage(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.RLock()
        self.objects = {}
        self.uploads = {}
        self.log = []
        """(action, name) for each get, put and delete that was carried out."""
        self.refuse = lambda action, name: None
        """Called before each list, get, put and delete. It may return an HTTP error status."""

    def put(self, name, content):
        now = datetime.datetime.now(datetime.UTC)
        description = {
            "name": name,
            "size": str(len(content)),
            "updated": now.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "md5Hash": base64.b64encode(hashlib.md5(content).digest()).decode(),
        }
        self.objects[name] = content, description
        return description

    def files(self, prefix=""):
        with self.lock:
            found = {n: pair[0] for n, pair in self.objects.items() if n.startswith(prefix)}
        return {name.removeprefix(prefix): content for name, content in found.items()}

    def handle_error(self, request, client_address):
        """A killed client breaks its connections, which is not worth a traceback."""


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        url = urlsplit(self.path)
        bucket, _, name = url.path.partition("/b/")[2].partition("/o")
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            return
        self.reply_headers = {}
        with self.server.lock:
            found = bucket == BUCKET
            query = dict(parse_qsl(url.query))
            status, reply = self.answer(unquote(name[1:]), query, body) if found else (404, None)
        if status >= 400:
            reply = {"error": {"code": status, "message": "Refused."}}
        content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        for key, value in (self.reply_headers | {"Content-Length": len(content)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = serve

    def answer(self, name, query, body):
        storage = self.server
        if self.command == "POST":
            return self.upload(query, body)
        if not name:
            if status := storage.refuse("list", query.get("prefix", "")):
                return status, None
            prefix, after = query.get("prefix", ""), query.get("pageToken", "")
            names = sorted(n for n in storage.objects if n.startswith(prefix) and n > after)
            page = {
                "kind": "storage#objects",
                "items": [storage.objects[n][1] for n in names[:PAGE]],
            }
            return 200, page | ({"nextPageToken": names[PAGE - 1]} if names[PAGE:] else {})
        action = self.command.lower()
        if status := storage.refuse(action, name) or (name not in storage.objects and 404):
            return status, None
        storage.log.append((action, name))
        if action == "delete":
            del storage.objects[name]
            return 204, b""
        return 200, storage.objects[name][0 if query.get("alt") == "media" else 1]

    def upload(self, query, body):
        storage = self.server
        if "upload_id" in query:
            name = query["upload_id"]
            content = storage.uploads[name] = storage.uploads[name] + body
            size = int(self.headers["Content-Range"].rpartition("/")[2])
            if len(content) < size:
                self.reply_headers["Range"] = f"bytes=0-{len(content) - 1}"
                return 308, b""
            if len(content) > size:
                return 400, None
            name = bytes.fromhex(name).decode()
        elif query["uploadType"] == "resumable":
            key = json.loads(body)["name"].encode().hex()
            storage.uploads[key] = b""
            self.reply_headers["Location"] = f"{storage.url}/upload/b/{BUCKET}/o?upload_id={key}"
            return 200, b""
        else:
            boundary = self.headers["Content-Type"].partition("boundary=")[2].strip('"')
            parts = body.split(f"\n--{boundary}".encode())[:2]
            header, content = (part.partition(b"\n\n")[2] for part in parts)
            name = json.loads(header)["name"]
        if status := storage.refuse("put", name):
            return status, None
        storage.log.append(("put", name))
        return 200, storage.put(name, content)

    def log_message(self, *_):
        pass


@pytest.fixture
def storage(monkeypatch, tmp_path_factory):
    """The server behind `bucket`, to look into it or to make it fail."""
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Storage())
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        # Neither gcsfs nor google-auth may look for a metadata server.
        monkeypatch.setenv("GCSFS_NO_TELEMETRY", "1")
        monkeypatch.setenv("NO_GCE_CHECK", "true")
        yield server


@pytest.fixture
def bucket(storage):
    """The URL of an empty bucket, for this process and those that it starts. The cache is new."""
    return f"gs://{BUCKET}"

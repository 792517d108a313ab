"""Serves the page to one person's browser, on loopback and below a secret path."""

import contextlib
import json
import re
import secrets
import socketserver
import threading
from collections.abc import Callable, Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib import resources
from typing import NamedTuple
from urllib.parse import parse_qs

from dgcn_jax.errors import DgcnError
from dgcn_jax.review.album import Album
from dgcn_jax.review.caption_file import CaptionFile, Outdated

MOST_BYTES = 2**20
"""Of a request."""
_FILES = {
    "": ("page.html", "text/html; charset=utf-8"),
    "page.css": ("page.css", "text/css; charset=utf-8"),
    "page.js": ("page.js", "text/javascript; charset=utf-8"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src blob: data:; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _Reply(NamedTuple):
    body: bytes
    kind: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK
    location: str = ""


def _json(value: object, status: HTTPStatus = HTTPStatus.OK) -> _Reply:
    return _Reply(json.dumps(value).encode(), "application/json", status)


def _refusal(status: HTTPStatus, cause: object) -> _Reply:
    return _json({"message": str(cause)}, status)


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, file: CaptionFile, album: Album) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.file, self.album = file, album
        self.secret, ticket = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
        self.tickets = {ticket: True}
        origin = f"http://127.0.0.1:{self.server_address[1]}"
        self.address = f"{origin}/{self.secret}/"
        self.ticket = f"{origin}/{ticket}/"
        """Leads to `address` just once, since other users can read a browser's command line."""


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def do_GET(self) -> None:
        self._answer(self._get)

    def do_POST(self) -> None:
        self._answer(self._post)

    def log_message(self, *_: object, **__: object) -> None:
        """Each line would hold the secret."""

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # The browser has gone on to another page.
            super().handle()

    def _answer(self, respond: Callable[[str], _Reply]) -> None:
        try:
            reply = self._admit(respond)
        except Outdated as error:
            reply = _json({"message": str(error), "now": error.now}, HTTPStatus.CONFLICT)
        except (DgcnError, OSError) as error:
            reply = _refusal(HTTPStatus.UNPROCESSABLE_ENTITY, error)
        self.send_response(reply.status)
        own = {"Content-Type": reply.kind, "Content-Length": str(len(reply.body))}
        own |= {"Location": reply.location} if reply.location else {}
        for name, value in (_HEADERS | own).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    def _admit(self, respond: Callable[[str], _Reply]) -> _Reply:
        """The host may have any port, so that the page works through a tunnel."""
        host = self.headers.get("Host", "")
        is_local = host.partition(":")[0] in ("127.0.0.1", "localhost")
        if is_local and self.headers.get("Origin") in (None, f"http://{host}"):
            given, slash, rest = self.path.removeprefix("/").partition("/")
            is_secret = secrets.compare_digest(given.encode(), self.server.secret.encode())
            if is_secret and slash:
                return respond(rest)
            if is_secret or self.server.tickets.pop(given, False):
                return _Reply(b"", status=HTTPStatus.SEE_OTHER, location=f"/{self.server.secret}/")
        return _refusal(HTTPStatus.FORBIDDEN, "Open the address that dgcn review printed.")

    def _get(self, path: str) -> _Reply:
        name, _, query = path.partition("?")
        image = parse_qs(query).get("image", [""])[0]
        if name in _FILES:
            file, kind = _FILES[name]
            return _Reply((resources.files("dgcn_jax.review") / file).read_bytes(), kind)
        if name == "queue":
            return _json(self.server.file.queue())
        if place := re.fullmatch(r"entry/([0-9]{1,12})", name):
            return _json(self.server.file.entry(int(place[1])))
        if name == "photo" and image in self.server.file.images:
            return _Reply(self.server.album.picture(self.server.file.images[image]), "image/jpeg")
        if name == "facts" and image in self.server.file.images:
            return _json(self.server.album.facts(self.server.file.images[image]).lines())
        return _refusal(HTTPStatus.NOT_FOUND, "The file lists no such photo.")

    def _post(self, path: str) -> _Reply:
        with contextlib.suppress(ValueError, RecursionError):
            if path == "decision" and 0 < (size := self._size()) <= MOST_BYTES:
                match json.loads(self.rfile.read(size)):
                    case {"image": str(image), "shown": str(shown), "caption": str(caption)}:
                        claim = self.server.file.images.get(image)
                        origin = self.server.album.new_origin(claim) if claim else None
                        return _json(self.server.file.decide(image, shown, caption, origin))
        return _refusal(HTTPStatus.BAD_REQUEST, "That is no decision, or is far too long.")

    def _size(self) -> int:
        return int(self.headers.get("Content-Length", 0))


@contextlib.contextmanager
def serving(file: CaptionFile, album: Album) -> Iterator[Server]:
    """Answers in the background while the block runs."""
    with Server(file, album) as server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

"""Serves the page to one person's browser, on loopback and below a secret path."""

import contextlib
import json
import secrets
import socketserver
import threading
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib import resources
from typing import NamedTuple
from urllib.parse import parse_qs

from dgcn_jax.errors import DgcnError
from dgcn_jax.review.album import PIXELS, jpeg_of
from dgcn_jax.review.answers import Answers, Request
from dgcn_jax.review.entries import Outdated

MOST_BYTES = 2**23
"""Of a request."""
_KINDS = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_FILES = {file.name: file for file in (resources.files("dgcn_jax.review") / "page").iterdir()}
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
    headers: Mapping[str, str] = {}


def _json(value: object, status: HTTPStatus = HTTPStatus.OK) -> _Reply:
    return _Reply(json.dumps(value).encode(), "application/json", status)


def _refusal(status: HTTPStatus, cause: object) -> _Reply:
    return _json({"message": str(cause)}, status)


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, answers: Answers) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers = answers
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
            reply = _refusal(HTTPStatus.CONFLICT, error)
        except (DgcnError, OSError) as error:
            reply = _refusal(HTTPStatus.UNPROCESSABLE_ENTITY, error)
        self.send_response(reply.status)
        own = {"Content-Type": reply.kind, "Content-Length": str(len(reply.body))}
        for name, value in {**_HEADERS, **own, **reply.headers}.items():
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
                home = {"Location": f"/{self.server.secret}/"}
                return _Reply(b"", status=HTTPStatus.SEE_OTHER, headers=home)
        return _refusal(HTTPStatus.FORBIDDEN, "Open the address that dgcn review printed.")

    def _get(self, path: str) -> _Reply:
        name, _, query = path.partition("?")
        id, review = parse_qs(query).get("id", [""])[0], self.server.answers.review
        if file := _FILES.get(name or "index.html"):
            kind = _KINDS[file.name.rpartition(".")[2]]
            return _Reply(file.read_bytes(), f"{kind}; charset=utf-8")
        if name in PIXELS:
            content, (width, height) = jpeg_of(review.photo(review.entry(id)), name)
            return _Reply(content, "image/jpeg", headers={"Full-Size": f"{width} {height}"})
        if name == "facts":
            return _json(self.server.answers.facts(id))
        return _refusal(HTTPStatus.NOT_FOUND, "There is no such page.")

    def _post(self, path: str) -> _Reply:
        request = None
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            if path in Answers.QUESTIONS and 0 < (size := self._size()) <= MOST_BYTES:
                request = Request(**json.loads(self.rfile.read(size)))
        if not request:
            return _refusal(
                HTTPStatus.BAD_REQUEST, "That is no request of the page's, or too long."
            )
        return _json(self.server.answers.answer(path, request))

    def _size(self) -> int:
        return int(self.headers.get("Content-Length", 0))


@contextlib.contextmanager
def serving(answers: Answers) -> Iterator[Server]:
    """Answers in the background while the block runs."""
    with Server(answers) as server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

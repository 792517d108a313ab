"""One ExifTool process, kept open.

It is given no name or text of a user's as it is. It works on links and copies in a folder of our
own, and values go to it as character references.
"""

import atexit
import base64
import contextlib
import json
import os
import re
import select
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dgcn_jax.errors import DgcnError

Tags = dict[str, Any]
"""By group and name, as in `XMP-dc:Description`."""
TIMEOUT_SECONDS = 60
INSTALL = (
    "Install it with `sudo apt install libimage-exiftool-perl`, `brew install exiftool` or "
    "`conda install -c conda-forge exiftool`."
)
# ExifTool never ends by itself when its input does, as it would after we are killed.
_COMMAND = r"{ cat; printf '\n-stay_open\nFalse\n'; } | exiftool -config '' -stay_open True -@ -"
_READY = b"{ready1}\n"
"""With no number, `-q` would silence it."""


def require(purpose: str) -> None:
    if not shutil.which("exiftool"):
        raise DgcnError(f"{purpose} needs ExifTool.", INSTALL)


class _Process:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="dgcn-exiftool-"))
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", f'{_COMMAND}; rm -r -- "$0"', self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=self.folder,
            start_new_session=True,
        )

    def run(self, arguments: Iterable[str]) -> str:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write("\n".join([*arguments, "-execute1\n"]).encode())
        self._process.stdin.flush()
        output, pipe = bytearray(), self._process.stdout.fileno()
        poll = select.poll()
        poll.register(pipe, select.POLLIN)
        while not output.endswith(_READY):
            if not poll.poll(1000 * TIMEOUT_SECONDS):
                raise DgcnError(f"ExifTool took more than {TIMEOUT_SECONDS} seconds on it.")
            if not (part := os.read(pipe, 2**20)):
                raise DgcnError(f"ExifTool stopped. {output.decode(errors='replace'):.200}")
            output += part
        return output.removesuffix(_READY).decode(errors="replace")

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)


_lock = threading.Lock()
_running: list[_Process] = []


@atexit.register
def _stop() -> None:
    while _running:
        _running.pop().stop()


@contextlib.contextmanager
def _working_on(suffix: str) -> Iterator[tuple[_Process, Path]]:
    """Gives a free name in its folder. An answer that was cut short ends the process."""
    with _lock:
        if not _running:
            require("Reading metadata")
            _running.append(_Process())
        file = _running[0].folder / f"file{suffix}"
        try:
            yield _running[0], file
        except BaseException:
            _stop()
            raise
        file.unlink(missing_ok=True)


def read(source: Path | bytes, options: Sequence[str], suffix: str = "") -> Tags:
    """Numbers come as text. With no `suffix`, the format is told from the content."""
    with _working_on(suffix) as (process, file):
        if isinstance(source, Path):
            file.symlink_to(source.absolute())
        else:
            file.write_bytes(source)
        plain = "-json", "-G1", "-a", "-b", "-n", "-struct", "-q", "-charset", "iptc=utf8"
        output = process.run([*plain, "-Error", "-Warning", *options, file.name])
    if (start := output.find("[{")) < 0:
        raise DgcnError(f"ExifTool cannot read it: {output.strip():.200}")
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)
    return dict(decoder.raw_decode(output, start)[0][0])


def edit(content: bytes, values: Iterable[tuple[str, str | None]], suffix: str = "") -> bytes:
    """The file with these tags set. None deletes one, and a tag that is repeated is a list."""
    assignments = [
        f"-{tag}=" if value is None else f"-{tag}^={_escaped(value)}" for tag, value in values
    ]
    with _working_on(suffix) as (process, file):
        if content:
            file.write_bytes(content)
        output = process.run(["-E", "-n", "-q", "-overwrite_original", *assignments, file.name])
        edited = file.read_bytes() if file.exists() else b""
    if error := re.search(rf"^Error: (.*?)( - {file.name})?$", output, re.MULTILINE):
        raise DgcnError(f"ExifTool cannot write it: {error[1]:.200}.")
    return edited


def _escaped(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", lambda found: f"&#{ord(found[0])};", text)


def as_bytes(value: object) -> bytes:
    """Of a tag's value. ExifTool gives what is not UTF-8 text in Base64."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if text.startswith("base64:"):
        with contextlib.suppress(ValueError):
            return base64.b64decode(text.removeprefix("base64:"), validate=True)
    return text.encode(errors="replace")

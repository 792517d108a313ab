"""What the folders of all models share: how one is found, written and checked."""

import contextlib
import logging
import re
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

from dgcn_jax.errors import DgcnError
from dgcn_jax.pretrained.hub import fetch
from dgcn_jax.storage import upgrade
from dgcn_jax.storage.checksums import with_checksum
from dgcn_jax.storage.cloud import peek
from dgcn_jax.storage.digests import digest
from dgcn_jax.storage.files import read_versioned, write_json, write_text
from dgcn_jax.storage.upgrade import FORMAT_VERSION

log = logging.getLogger(__name__)

HEADER, CARD = "model.json", "README.md"
SENTENCE_BANK = "sentence-bank"
"""The `kind` of a model from `dgcn bank`."""
_EDITABLE = ("decode",)
_CARD_MARK = re.compile(rb"<!-- dgcn [0-9a-f]+ -->\n\Z")
_HUB_NAME = re.compile(r"(hf://)?(?P<repo>(?P<owner>\w[\w-]*)/\w[\w.-]*)(@(?P<at>\S+))?", re.ASCII)


@contextlib.contextmanager
def writing_model(folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yields a scratch folder and a header to fill, which then go into `folder`."""
    scratch = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(scratch, ignore_errors=True)
    header: dict[str, Any] = {"format_version": FORMAT_VERSION}
    try:
        yield scratch, header
        files = sorted(file for file in scratch.rglob("*") if file.is_file())
        header["files"] = {file.relative_to(scratch).as_posix(): digest(file) for file in files}
        write_json(scratch / HEADER, with_checksum(header, _EDITABLE))
        if folder.exists():
            _move_in(scratch, folder, [*header["files"], HEADER])
        else:
            scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _move_in(scratch: Path, folder: Path, names: list[str]) -> None:
    """The header goes last. Until then it lists the old files, and a rerun ends the job."""
    old: dict[str, str | None] = {}
    if (folder / HEADER).exists():
        old = dict.fromkeys(names)
        with contextlib.suppress(DgcnError):  # A damaged model is mended by exporting it anew.
            old = read_model_header(folder, check_files=False)["files"]
    for name in sorted({*names} - {*old, HEADER}):
        if (folder / name).is_file() and digest(folder / name) != digest(scratch / name):
            raise DgcnError(f"{folder / name} is not ours, and is in the way. Move it.")
    for name in old.keys() - names:
        if (file := folder / name).is_file() and old[name] in (None, digest(file)):
            file.unlink()
            with contextlib.suppress(OSError):
                file.parent.rmdir()  # That of a tuned ResNet, once it is empty.
    if _is_our_card(folder / CARD):
        (folder / CARD).unlink()
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (scratch / name).replace(folder / name)


def read_model_header(folder: Path, check_files: bool = True) -> dict[str, Any]:
    if not (folder / HEADER).is_file():
        cause = f"it has no {HEADER}" if folder.exists() else "there is no such folder"
        raise DgcnError(
            f"{folder} is not a model: {cause}. Give a finished run, or its model/ folder."
        )
    header = read_versioned(folder / HEADER, FORMAT_VERSION)
    remedy = "Copy the model again, or export it anew by the command that made it."
    if not upgrade.is_intact(header, _EDITABLE):
        raise DgcnError(f"{folder / HEADER} is damaged or was edited.", remedy)
    header = upgrade.model_header(header)
    for path in map(PurePath, [*header.get("files", {}), header.get("tuned") or ""]):
        if path.is_absolute() or ".." in path.parts:  # A model may be anyone's.
            raise DgcnError(f"{folder / HEADER} names {path}, outside its folder.", remedy)
    for name, checksum in header.setdefault("files", {}).items() if check_files else ():
        if not (folder / name).is_file():
            raise DgcnError(f"{folder / name} is missing.", remedy)
        if checksum not in (None, digest(folder / name)):
            raise DgcnError(f"{folder / name} is damaged: its checksum differs.", remedy)
    return header


def _card_mark(text: bytes) -> bytes:
    return f"<!-- dgcn {digest(text)[:16]} -->\n".encode()


def _is_our_card(file: Path) -> bool:
    """Whether it is as we wrote it. Its last line has a hash of the rest."""
    card = file.read_bytes() if file.is_file() else b""
    text = _CARD_MARK.sub(b"", card)
    return card == text + _card_mark(text)


def write_card(folder: Path, text: str) -> None:
    """A card that the user has edited stays."""
    file, mark = folder / CARD, _card_mark(text.encode())
    if not file.exists() or _is_our_card(file):
        write_text(file, text + mark.decode())
    elif mark.strip() not in file.read_bytes():
        log.warning(
            f"Kept your {file}, whose figures are not this model's. "
            "For a new card, move it away and run the same command."
        )


def model_location(given: str) -> str:
    """A local or gs:// folder. A model on the hub is fetched into the hub's cache.

    A path that begins with a folder that is here is never sent to the hub, though mistyped.
    """
    name = _HUB_NAME.fullmatch(given)
    if name and (name[1] or not Path(name["owner"]).exists()):
        return str(_download(name["repo"], name["at"]))
    if given.startswith("hf://"):
        raise DgcnError(f"{given} is not a model. On the hub, one is named hf://OWNER/NAME.")
    is_run = not peek(given, "model.json") and peek(given, "model/model.json")
    return f"{given.rstrip('/')}/model" if is_run else given


def _download(repo: str, revision: str | None) -> Path:
    """Only the files that the header lists, all of one commit, which names their folder."""
    log.info(f"Looking for {repo} on the model hub.")
    remedy = "Check the path or the name and, for a private model, run `hf auth login`."
    folder = fetch(repo, ["model.json"], revision, remedy)
    header = read_model_header(folder, check_files=False)
    fetch(repo, header["files"], folder.name, remedy)
    log.info(f"Using {repo}@{folder.name}.")
    return folder

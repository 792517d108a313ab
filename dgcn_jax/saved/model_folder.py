"""What the folders of all models share: they appear whole, and damage to them is noticed."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

from dgcn_jax.errors import DgcnError
from dgcn_jax.saved.card_file import CARD, is_edited
from dgcn_jax.storage.digests import digest
from dgcn_jax.storage.files import read_versioned, write_json
from dgcn_jax.storage.seals import SEAL, seal_holds, sealed

FORMAT_VERSION = 2
SENTENCE_BANK = "sentence-bank"
"""The `kind` of a model from `dgcn bank`."""
_EDITABLE = ("decode",)


@contextlib.contextmanager
def writing_model(folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yields a scratch folder and a header to fill, which then take the place of `folder`."""
    scratch, old = (folder.with_name(f".{folder.name}.{end}") for end in ("partial", "old"))
    for leftover in (scratch, old):
        shutil.rmtree(leftover, ignore_errors=True)
    header: dict[str, Any] = {}
    yield scratch, header
    files = sorted(file for file in scratch.rglob("*") if file.is_file())
    header["files"] = {file.relative_to(scratch).as_posix(): digest(file) for file in files}
    write_json(scratch / "model.json", sealed(header, _EDITABLE))
    if (card := folder / CARD).is_file() and is_edited(card.read_bytes()):
        shutil.copyfile(card, scratch / CARD)
    if folder.exists():
        folder.rename(old)
    scratch.rename(folder)
    shutil.rmtree(old, ignore_errors=True)


def read_model_header(folder: Path, check_files: bool = True) -> dict[str, Any]:
    """The first release recorded no checksums."""
    if not (folder / "model.json").is_file():
        cause = "it has no model.json" if folder.exists() else "there is no such folder"
        raise DgcnError(
            f"{folder} is not a model: {cause}. Give a finished run, or its model/ folder."
        )
    header = read_versioned(folder / "model.json", FORMAT_VERSION)
    remedy = "Copy the model again, or export it anew by the command that made it."
    if header.keys() & {"files", SEAL} and not seal_holds(header, _EDITABLE):
        raise DgcnError(f"{folder / 'model.json'} is damaged or was edited.", remedy)
    for path in map(PurePath, [*header.get("files", {}), header.get("tuned") or ""]):
        if path.is_absolute() or ".." in path.parts:  # A model may be anyone's.
            raise DgcnError(f"{folder / 'model.json'} names {path}, outside its folder.", remedy)
    for name, checksum in header.get("files", {}).items() if check_files else ():
        if not (folder / name).is_file():
            raise DgcnError(f"{folder / name} is missing.", remedy)
        if digest(folder / name) != checksum:
            raise DgcnError(f"{folder / name} is damaged: its checksum differs.", remedy)
    return header

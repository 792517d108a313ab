"""Takes back the last decision in a table, or in a folder of text sidecars."""

from collections.abc import Callable
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.tables import CaptionOptions
from dgcn_jax.records import history
from dgcn_jax.records.history import ABSENT, Change
from dgcn_jax.records.origins import Photo
from dgcn_jax.review.caption_file import CaptionFile
from dgcn_jax.review.entries import Captions, Edit, Entry
from dgcn_jax.review.sidecar_folder import SidecarFolder

_DEFAULTS = CaptionOptions()


def open_captions(path: Path, images: Path, options: CaptionOptions) -> CaptionFile | SidecarFolder:
    if not path.exists():
        raise DgcnError(f"There is no file or folder {path}.")
    if path.is_dir():
        return SidecarFolder(path, images, options.encoding)
    return CaptionFile(path, options)


def undo(path: Path, options: CaptionOptions = _DEFAULTS) -> list[Change]:
    """The changes that were taken back. A caption that a person has changed since stays."""
    if isinstance(captions := open_captions(path, path, options), SidecarFolder):
        captions.list_written()
    return list(undo_last(captions, lambda entry: None).values())


def undo_last(captions: Captions, photo_of: Callable[[Entry], Photo | None]) -> dict[Entry, Change]:
    """`photo_of` is asked about a row that goes, so that its photo can stay on the page."""
    entries = captions.read()
    found = history.last_decision([entry.slot for entry in entries])
    if not (changes := {entries[place]: found[place] for place in sorted(found)}):
        raise DgcnError(
            f"There is no decision to undo in {captions.path}, of yours on this machine."
        )
    edits = [
        Edit(entry, change.before, photo_of(entry) if change.before == ABSENT else None)
        for entry, change in changes.items()
    ]
    captions.write(edits, lambda _: None)
    history.mark_undone(changes.values())
    return changes

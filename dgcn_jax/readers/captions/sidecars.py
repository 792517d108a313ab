"""A folder with a text file for each photo, or with photos that have descriptions of their own.

Text files lie beside the photos, or in a tree like theirs.
"""

import collections
import logging
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

from tqdm import tqdm

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos import exiftool
from dgcn_jax.photos.folders import PHOTO_SUFFIXES, find_files
from dgcn_jax.photos.sidecar_names import Folders
from dgcn_jax.readers.captions.fields import word_count
from dgcn_jax.readers.captions.tables import CaptionOptions, Row, Table
from dgcn_jax.readers.owners import OF_ANOTHER
from dgcn_jax.readers.user_text import read_user_text
from dgcn_jax.records.in_metadata import described
from dgcn_jax.records.ledger import Ledgers
from dgcn_jax.records.origins import ORIGIN_FIELD, Photo
from dgcn_jax.records.record import MARK_FIELD, Status
from dgcn_jax.records.text_sidecars import record_in
from dgcn_jax.values import Skipped

log = logging.getLogger(__name__)

_SUFFIXES = (".txt", ".caption")
_TO_CONFIRM = "If it fits this one, save its sidecar again."
_JSON = re.compile(r'\s*[{\[]\s*["{]')
_LAYOUT = re.compile(r"^(#+ |\*\*)|[:,]$")
_BULLET = re.compile(r"[-*•] |\d+[.)] ")
_ENDS = re.compile(r"[.!?。！？।][\"')”]?$")
# A line that starts so is a caption in lower case, rather than the rest of a sentence.
_OPENING = re.compile(r"(an?|the|two|three|there|this|some|several) ")


def sidecar_parts(
    folder: Path, options: CaptionOptions, photos: Mapping[str, Path]
) -> list[Table | Skipped]:
    """`photos` give their names to sidecars that have none beside them."""
    wanted = {f".{kind.lower().lstrip('.')}" for kind in options.records}
    texts = find_files(folder, wanted & set(_SUFFIXES) or _SUFFIXES)
    own = find_files(folder, PHOTO_SUFFIXES)
    stems = {name for photo in own for name in (photo, posixpath.splitext(photo)[0])}
    # A README among the photos is no sidecar.
    if own and (".xmp" in wanted or not any(posixpath.splitext(x)[0] in stems for x in texts)):
        return _described(folder, own, options.encoding)
    sidecars: dict[str, Path] = {}
    for name, path in texts.items():
        if (other := sidecars.setdefault(posixpath.splitext(name)[0], path)) != path:
            option = options.keyword("records")
            raise DgcnError(
                f"{other} and {path.name} are of the same photo. "
                f"Say which kind to read with `{option}=txt` or `{option}=caption`."
            )
    if not sidecars:
        raise DgcnError(
            f"{folder} is a folder with no .txt or .caption files, and no photos. "
            "Name the caption files in it."
        )
    photos, by_stem = own or photos, collections.defaultdict(list)
    for photo in photos:
        if photo not in sidecars:  # Else it has one of its own, such as `a.jpg.txt`.
            by_stem[posixpath.splitext(photo)[0]].append(photo)
    rows: list[Row] = []
    skipped, joined, ledgers = [], [], Ledgers()
    for stem, path in sidecars.items():
        name = by_stem[stem][0] if stem not in photos and len(by_stem[stem]) == 1 else stem
        text = read_user_text(path, options.encoding, options.keyword("encoding"))
        if _JSON.match(text):
            skipped.append(Skipped("sidecar that holds JSON", str(path)))
            continue
        lines = [line.strip() for line in text.split("\n") if line.strip()]
        if len(lines) > 1 and (joint := _joint(lines, bool(re.search(r"\n *\n", text.strip())))):
            lines = [joint.join(lines)]
            joined.append(path)
        entry = ledgers[path.parent].last(path.name)
        if not own and entry.photo:  # In a folder of their own, a name may be of several photos.
            name = posixpath.join(posixpath.dirname(stem), entry.photo)
        owner = Photo(name, photos.get(name))
        if own and ledgers[path.parent].is_of_earlier_picture(path.name, owner):
            skipped.append(Skipped(OF_ANOTHER, name, _TO_CONFIRM))
            continue
        mark = record_in(path, text, owner, ledgers).mark
        ours = {MARK_FIELD: str(mark), ORIGIN_FIELD: "" if own else entry.origin}
        rows.append((str(path), {"file name": name, "text": lines or "", **ours}))
    if joined:
        log.info(f"Read the lines of {len(joined):,} sidecars as one caption, as in {joined[0]}.")
    return [Table(f"the sidecars in {folder}", rows, "file name", "text"), *skipped]


def _described(folder: Path, photos: Mapping[str, Path], encoding: str) -> list[Table | Skipped]:
    """Each photo's description or else its alt text, and a person's rather than a model's."""
    exiftool.require(f"{folder} has no text sidecars, and reading its photos' descriptions")
    rows: list[Row] = []
    skipped, folders, ledgers = [], Folders(), Ledgers()
    for name, photo in tqdm(photos.items(), "Reading metadata", unit="photo", delay=2, leave=False):
        try:
            found = described(photo, folders, ledgers[photo.parent], encoding)
        except DgcnError as error:
            skipped.append(Skipped("unreadable metadata", name, str(error)))
            continue
        record, decision = found.record, found.decision
        if decision and found.is_of_earlier_picture(decision, Photo(name, photo)):
            skipped.append(Skipped(OF_ANOTHER, name, _TO_CONFIRM))
        elif record.text in (photo.name, photo.stem):
            skipped.append(Skipped("description that is the photo's name", name))
        elif record.text:
            cells = {"file name": name, "description": record.text, MARK_FIELD: str(record.mark)}
            rows.append((str(photo), cells))
        elif record.status is Status.MISSING and found.fields:
            text = found.fields[0].file.text(found.fields[0].tag)
            skipped.append(Skipped("description that a device wrote", name, text))
    if not rows:
        cause = f" {skipped[0].detail}" if skipped else ""
        raise DgcnError(
            f"{folder} is a folder with no .txt or .caption files for its photos, and none of them "
            f"has a description in its metadata. Name the caption files in it.{cause}"
        )
    return [Table(f"the metadata in {folder}", rows, "file name", "description"), *skipped]


def _joint(lines: list[str], has_gaps: bool) -> str:
    """What joins lines that are one text: tags, paragraphs, or a wrapped sentence. Else nothing."""
    if len(lines) > 2 and all(word_count(line) <= 2 and not _ENDS.search(line) for line in lines):
        return ", "
    pairs = list(zip(lines, lines[1:], strict=False))
    is_cased = not lines[0][0].islower() and _ENDS.search(lines[-1])
    is_wrapped = is_cased and any(
        not _ENDS.search(line) and rest[0].islower() and not _OPENING.match(rest)
        for line, rest in pairs
    )
    has_paragraphs = has_gaps and any(re.search(r"[.!?] |[。！？].", line) for line in lines)
    has_list = not _BULLET.match(lines[0]) and any(map(_BULLET.match, lines))
    has_layout = any(_LAYOUT.search(line) for line, _ in pairs)
    return " " if is_wrapped or has_paragraphs or has_list or has_layout else ""

"""Text in which each line is a name and a caption, as in Flickr's token files.

None of it is CSV: quotes and separators in a caption are plain text.
"""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.columns import Columns, Names, fit, has_usual_name
from dgcn_jax.readers.captions.mentions import Row, Table
from dgcn_jax.readers.captions.options import CaptionOptions
from dgcn_jax.readers.names import PHOTO_EXTENSION, SPLIT_NAMES, is_photo, photo_path
from dgcn_jax.readers.user_text import read_user_text
from dgcn_jax.records import Skipped

_COLUMNS = Columns("name", ("caption",), "split")
# Before a tab the name can be anything. Before a space it is one word, or a photo's name.
_PLAIN_NAME = r"[^\t]+?(?=#\d+ *\t)| *[^\s,;|]+\.\w+"
_OTHER_NAME = rf"[^\t,;|]+?{PHOTO_EXTENSION}(?:#[^\s,;|#]*+){{0,3}}?| *[^\s,;|]+?"
_PLAIN_TOKEN_ROW = re.compile(rf"({_PLAIN_NAME})#\d+(?:\s|$)")
_TOKEN_ROW = re.compile(rf"({_PLAIN_NAME}|{_OTHER_NAME})#\d+(?:\s(.*)|$)")
_PHOTO_CELL = re.compile(rf'[^\t,;|]*{PHOTO_EXTENSION}"? *[,;|\t]')
_TAG = re.compile(rf"({PHOTO_EXTENSION})#.*|#[a-zA-Z][\w-]*$")
_RESULTS_HEADER = re.compile(r"\s*image_name *\| *comment_number *\| *comment\s*", re.IGNORECASE)
# One published row of Kaggle's Flickr30k lacks its second pipe.
_RESULTS_ROW = re.compile(r"([^|]+)\| *\d+(?: *\||\s|$)(.*)")
_TAB_ROW = re.compile(r"([^\t]+)\t(.*)")
_ID_AND_TEXT = re.compile(r" *([^\s,;|\"]+) *\t++(?=[^\t]*?[^\W\d])([^\t]*+)\t*")
_SPACE_ROW = re.compile(rf" *([^\s,;|\"]+{PHOTO_EXTENSION}) +(?![\s,;|])(.*)")
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')


def line_table(
    lines: Sequence[str], head: Sequence[str], path: Path, options: CaptionOptions
) -> Table | None:
    """None, unless most of `head`, the first of the `lines`, are in one such layout."""
    filled = [line for line in head if line.strip()]
    if _most(map(_PLAIN_TOKEN_ROW.match, filled)):
        return Table(_COLUMNS, _token_rows(lines, path, options))
    for number, line in enumerate(head, 1):
        if _RESULTS_HEADER.fullmatch(line):
            return Table(_COLUMNS, _rows(lines, number, _RESULTS_ROW, path))
    if any(_is_header(line, options) for line in filled):
        return None
    if _most(_is_row(_TOKEN_ROW, line) for line in filled):
        return Table(_COLUMNS, _token_rows(lines, path, options))
    if _has_ids_and_tabs(filled, options):
        return Table(_COLUMNS, _rows(lines, 0, _TAB_ROW, path))
    if _most(_is_row(_SPACE_ROW, line) for line in filled):
        return Table(_COLUMNS, _rows(lines, 0, _SPACE_ROW, path))
    return None


def _is_header(line: str, options: CaptionOptions) -> bool:
    cells = line.split("\t") if "\t" in line else re.split("[,;|]", line)
    of_images = dataclasses.replace(options, purpose="captions")
    is_row = _TOKEN_ROW.match(line) or _SPACE_ROW.match(line)
    return not is_row and bool(fit(dict(enumerate(cells)), of_images))


def _is_row(pattern: re.Pattern[str], line: str) -> bool:
    """Not so `Scan#1 front.jpg,A dog`, which starts with a table's cell."""
    found = pattern.match(line)
    return bool(found and (is_photo(found[1]) or not _PHOTO_CELL.match(line)))


def _most(found: Iterable[object]) -> bool:
    votes = list(map(bool, found))
    return 2 * sum(votes) >= max(len(votes), 1)


def _has_ids_and_tabs(head: Sequence[str], options: CaptionOptions) -> bool:
    """With a header or with photos' names, it is a table like any other."""
    rows: list[Names] = [
        dict(enumerate(map(str.strip, line.split("\t")))) for line in head if "\t" in line
    ]
    if not rows or options.names_columns or has_usual_name(rows[0]):
        return False
    if any(is_photo(row[0]) for row in rows):
        return False
    found = [_ID_AND_TEXT.fullmatch(line) for line in head]
    # Among sentences, a word before a tab is part of the sentence.
    name = re.compile(r"." if options.needs_images else r"\d|_")
    return _most(row and name.search(row[1]) and not is_photo(row[2].strip()) for row in found)


def _rows(
    lines: Sequence[str], start: int, pattern: re.Pattern[str], path: Path
) -> Iterator[Row | Skipped]:
    is_numbered = pattern in (_TOKEN_ROW, _RESULTS_ROW)
    for number, line in enumerate(lines[start:], start + 1):
        if not line.strip(" \t|"):
            continue
        origin = f"{path} line {number}"
        if not (row := pattern.match(line)) or not (name := photo_path(row[1])):
            reason = "line without an image name" + " and caption number" * is_numbered
            yield Skipped(reason, origin, line[:80])
            continue
        if pattern is _TOKEN_ROW and not is_photo(name):
            name = _TAG.sub(r"\1", name)
        caption = (row[2] or "").strip()
        # A spreadsheet that saves the file again adds CSV's quotes.
        quoted = _QUOTED.fullmatch(caption if is_numbered else row[2])
        if quoted and (is_numbered or re.search('[",]', quoted[1])):
            caption = quoted[1].replace('""', '"')
        yield origin, {"name": name, "caption": caption}


def _token_rows(
    lines: Sequence[str], path: Path, options: CaptionOptions
) -> Iterator[Row | Skipped]:
    tabs = [line.strip().count("\t") for line in lines if "\t" in line]
    if 2 * sum(count > 1 for count in tabs) > len(tabs):
        raise DgcnError(
            f"{path} has more columns than a Flickr token file's name#number and caption. Remove "
            "the others, or make it a table with a header and plain file names."
        )
    uncaptioned = {} if options.purpose == "results" else _split_lists(path.parent, options)
    for row in _rows(lines, 0, _TOKEN_ROW, path):
        yield row
        if not isinstance(row, Skipped) and (listed := uncaptioned.pop(row[1]["name"], None)):
            yield listed
    yield from uncaptioned.values()


def _split_lists(folder: Path, options: CaptionOptions) -> dict[str, Row]:
    listed: dict[str, Row] = {}
    for word in ("train", "dev", "test"):
        path, split = folder / f"Flickr_8k.{word}Images.txt", SPLIT_NAMES[word]
        if not path.exists():
            continue
        for number, line in enumerate(read_user_text(path, options.encoding).split("\n"), 1):
            if name := photo_path(line):
                origin, cells = f"{path} line {number}", {"name": name, "split": split}
                first, known = listed.setdefault(name, (origin, {**cells, "caption": []}))
                if known["split"] != split:
                    raise DgcnError(
                        f"{name} is in two splits: {first} and {origin}. Remove it from one."
                    )
    return listed

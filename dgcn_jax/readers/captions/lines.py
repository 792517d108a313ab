"""Text in which each line is a name and a caption, as in Flickr's token files.

None of it is CSV: quotes and separators in a caption are plain text.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.column_names import CAPTION, IMAGE, named
from dgcn_jax.readers.captions.delimited import HEAD_COLUMNS, HEAD_ROWS, is_header
from dgcn_jax.readers.captions.tables import CaptionOptions, Mention, Table
from dgcn_jax.readers.names import PHOTO_EXTENSION, SPLIT_NAMES, is_photo, is_url, photo_path
from dgcn_jax.readers.user_text import read_user_text
from dgcn_jax.values import CaptionedImage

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


def line_parts(lines: Sequence[str], path: Path, options: CaptionOptions) -> list[Table | Mention]:
    """Nothing, unless most of the first `lines` are in one such layout."""
    head = [line[:HEAD_COLUMNS] for line in lines[:HEAD_ROWS]]
    filled = [line for line in head if line.strip()]
    if _most(map(_PLAIN_TOKEN_ROW.match, filled)):
        return _token_parts(lines, path, options)
    for number, line in enumerate(head, 1):
        if _RESULTS_HEADER.fullmatch(line):
            return [_table(lines, number, _RESULTS_ROW, path)]
    if any(_is_header(line, options) for line in filled):
        return []
    if _most(_is_row(_TOKEN_ROW, line) for line in filled):
        return _token_parts(lines, path, options)
    if _has_ids_and_tabs(filled, options):
        return [_table(lines, 0, _TAB_ROW, path)]
    if _most(_is_row(_SPACE_ROW, line) for line in filled):
        return [_table(lines, 0, _SPACE_ROW, path)]
    return []


def _is_header(line: str, options: CaptionOptions) -> bool:
    return not (_TOKEN_ROW.match(line) or _SPACE_ROW.match(line)) and is_header(line, options)


def _is_row(pattern: re.Pattern[str], line: str) -> bool:
    """Not so `Scan#1 front.jpg,A dog`, which starts with a table's cell."""
    found = pattern.match(line)
    return bool(found and (is_photo(found[1]) or not _PHOTO_CELL.match(line)))


def _most(found: Iterable[object]) -> bool:
    votes = list(map(bool, found))
    return 2 * sum(votes) >= max(len(votes), 1)


def _has_ids_and_tabs(head: Sequence[str], options: CaptionOptions) -> bool:
    """With a header or with photos' names, it is a table like any other."""
    rows = [[cell.strip() for cell in line.split("\t")] for line in head if "\t" in line]
    if not rows or options.image_column or options.caption_column:
        return False
    if named([(cell,) for cell in rows[0]], IMAGE + CAPTION):
        return False
    if any(is_photo(row[0]) for row in rows) or _most(is_photo(r[1]) or is_url(r[1]) for r in rows):
        return False
    # Among sentences, a word before a tab is part of the sentence.
    name = re.compile(r"." if options.needs_images else r"\d|_")
    return _most(row and name.search(row[1]) for row in map(_ID_AND_TEXT.fullmatch, head))


def _table(lines: Sequence[str], start: int, pattern: re.Pattern[str], path: Path) -> Table:
    is_numbered, rows = pattern in (_TOKEN_ROW, _RESULTS_ROW), []
    for number, line in enumerate(lines[start:], start + 1):
        name, caption = "", line
        if row := pattern.match(line):
            name, caption = photo_path(row[1]), (row[2] or "").rstrip()
            if pattern is _TOKEN_ROW and not is_photo(name):
                name = _TAG.sub(r"\1", name)
            # A spreadsheet that saves the file again adds CSV's quotes.
            quoted = _QUOTED.fullmatch(caption.lstrip() if is_numbered else caption)
            if quoted and (is_numbered or re.search('[",]', quoted[1])):
                caption = quoted[1].replace('""', '"')
        if line.strip(" \t|"):
            rows.append((f"{path} line {number}", {"image": name, "caption": caption.strip()}))
    return Table(str(path), rows, "image", "caption")


def _token_parts(
    lines: Sequence[str], path: Path, options: CaptionOptions
) -> list[Table | Mention]:
    """With the splits of any lists beside the file."""
    tabs = [line.strip().count("\t") for line in lines if "\t" in line]
    if 2 * sum(count > 1 for count in tabs) > len(tabs):
        raise DgcnError(
            f"{path} has more columns than a Flickr token file's name#number and caption. Remove "
            "the others, or make it a table with a header and plain file names."
        )
    parts: list[Table | Mention] = [_table(lines, 0, _TOKEN_ROW, path)]
    for word in ("train", "dev", "test"):
        listing = path.with_name(f"Flickr_8k.{word}Images.txt")
        if listing.exists() and options.purpose != "results":
            for n, line in enumerate(read_user_text(listing, options.encoding).split("\n"), 1):
                if name := photo_path(line):
                    image = CaptionedImage(name, (), name, SPLIT_NAMES[word])
                    parts.append(Mention(f"{listing} line {n}", image))
    return parts

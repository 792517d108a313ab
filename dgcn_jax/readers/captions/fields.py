"""Which columns hold the image, its captions and its split.

Cells decide which columns could, and names choose among those. Any other doubt is a question.
"""

import functools
import re
import statistics
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import regex

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.tables import CaptionOptions, Cells, Column, Table
from dgcn_jax.readers.matching import photo_finder, stem_of
from dgcn_jax.readers.names import is_photo, is_url, photo_paths
from dgcn_jax.text.tokenizer import UNSPACED

# Patterns for names in lower case, without spaces or punctuation. An earlier pattern wins.
FILE_NAME = r"(image|img|photo|picture)s?(file)?(name|path)?|file(name|path)?"
_IMAGE_ID = r"(image|img|photo|coco)id"
_LISTS = r"(image|img|photo|picture|file)(file)?(name|path|file)s|(image|photo)list|files|paths"
CLEARLY_IMAGE = (FILE_NAME, "path", _IMAGE_ID, _LISTS)
IMAGE = (*CLEARLY_IMAGE, "entry", "name", "id", r"(image|img|photo)?(urls?|uri|src|key)|jpg|png")
_CLEARLY_CAPTION = (r"(image)?captions?(text)?\d*", r"captionstr(ing)?s?")
_PREDICTION = r"prediction|pred|hypothesis|generated(text|caption)"
CAPTION = (
    *_CLEARLY_CAPTION,
    r"(text|sentence|description|comment)s?\d*|(sentences)?raw|(image)?alt(text)?",
    r"conversations?|messages|dialog(ue)?|chat|turns",
    rf"reports?|(reference|ref)(str)?s?\d*|txt|caps?|{_PREDICTION}",
    r"(?!seo|meta)\w{1,12}(caption|description)s?\d*|(sentences|text)(tokens|text|raw)"
    r"|(caption|text|description)s?(?!ids?$|len|no$)[a-z]{2,3}",
)
# The parts of a place go from the smallest to the largest.
_FACTS = (
    ("title", r"title|headline|objectname"),
    ("place", r"(place|(sub)?location)(name)?|venue|where"),
    ("place", r"city|town"),
    ("place", r"state(province)?|province(state)?"),
    ("place", r"country(name)?"),
    ("people", r"(people|persons?)(inimage|shown|names?)?|who|names?"),
    ("keywords", r"keywords?|tags|subjects?"),
)
_FACT_PREFIX = r"(xmp|iptc|xmpdc|dc|image|photo|location|facts)?"
_VAGUE_FACT = rf"{_FACT_PREFIX}(names?|state|subjects?)\d*"
_NEVER_CAPTION = r".*(tags|tagstring|keywords)|people|persons?|personinimage|place|location"
_SPLIT = ("split", "set|subset|partition")
# Two characters of an unspaced script count as a word.
_WORD = regex.compile(rf"[{UNSPACED}]{{1,2}}|[^\s{UNSPACED}]+", regex.V1)
_SENTENCE_WORDS = 3
# A web page's text, or a question about the photo.
_NO_CAPTION = re.compile(r"</(p|div|li)>|\?$")


class Fields(NamedTuple):
    image: Column | None
    captions: list[Column]
    split: Column | None
    alias: Column | None
    """Another id of the image."""
    facts: dict[Column, str]
    """With the fact that each holds."""


def choose_fields(table: Table, options: CaptionOptions, on_hand: Iterable[str]) -> Fields:
    """`on_hand` are the user's photos, if the job has any."""
    columns = list(table.sample)
    if options.purpose == "facts":
        photo = _image(table, options, on_hand)
        return Fields(photo, [], None, None, fact_columns(set(columns) - {photo}, options))
    splits = _given(table, options, "split") or named(columns, _SPLIT)
    splits = [] if options.split_column == "" or table.identify else splits
    if len(splits) > 1:
        raise _question(table, options, "split", splits)
    if table.identify:
        image = None
    elif options.needs_images:
        image = _image(table, options, on_hand)
    else:  # Sentences need the image only for the split that it is in.
        image = next(iter(named(columns, CLEARLY_IMAGE)), None) if splits else None
    captions = _captions(table, options, [c for c in columns if c != image and c not in splits])
    if image in captions:
        raise _question(table, options, "image", [])
    ids = [c for c in named(columns, [_IMAGE_ID]) + named(columns, IMAGE) if c != image]
    ids = [c for c in ids if image and not _holds_photos(table.sample[c])]
    free = [c for c in columns if c != image and c not in captions and table.sample[c]]
    facts = fact_columns(free, options) if options.purpose == "captions" else {}
    return Fields(image, captions, next(iter(splits), None), next(iter(ids), None), facts)


def fact_columns(columns: Collection[Column], options: CaptionOptions) -> dict[Column, str]:
    """Beside captions, a `name` or a `state` may be anything. Among facts, it is one."""
    return {
        column: fact
        for fact, pattern in _FACTS
        for column in sorted(named(columns, [rf"{_FACT_PREFIX}({pattern})\d*"]))
        if options.purpose == "facts" or not named([column], [_VAGUE_FACT])
    }


def fit(table: Table, options: CaptionOptions) -> int:
    """2 if the table is clearly of captions of images, 1 if it may be, else 0."""
    tops, cells = [column[:1] for column in table.sample], table.sample.values()
    by_name = names_fit([top for (top,) in tops], options)
    if not (named(tops, CAPTION) or by_name or max(map(_words, cells), default=0) >= 2):
        return 0
    if any(map(_holds_photos, cells)) or named(tops, CLEARLY_IMAGE):
        return 2
    return by_name or int(not options.needs_images and bool(named(tops, CAPTION)))


def names_fit(names: Iterable[str], options: CaptionOptions) -> int:
    """As `fit`, by the columns' names alone."""
    columns = [(name,) for name in names]
    has_facts = options.purpose == "facts" and fact_columns(columns, options)
    if not (has_facts or called(columns, options.caption_column) or named(columns, CAPTION)):
        return 0
    if called(columns, options.image_column) or named(columns, CLEARLY_IMAGE):
        return 2
    return int(bool(named(columns, IMAGE)))


def named(columns: Iterable[Column], patterns: Sequence[str]) -> list[Column]:
    """The columns that fit the first pattern that any fits."""
    names = {column: plain("".join(column)) for column in columns}
    found = ([c for c in names if re.fullmatch(pattern, names[c])] for pattern in patterns)
    return next(filter(None, found), [])


def called(columns: Iterable[Column], name: str | None) -> list[Column]:
    """The columns at or below the path `name`: as it is spelt, or else in any case."""
    paths = [(c, ".".join(c[:n])) for c in columns for n in range(1, len(c) + 1)]
    exact = [column for column, path in paths if path == name]
    return exact or [c for c, path in paths if name and plain(path) == (plain(name) or name)]


@functools.lru_cache(1024)
def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def word_count(text: str) -> int:
    """Of the longest phrase, so that a list of tags is short. Dates and model numbers have none."""
    phrases = [_WORD.findall(phrase) for phrase in re.split("[,;|]", text[:300])]
    words = [word for phrase in phrases for word in phrase]
    numbers = sum(any(map(str.isdigit, word)) for word in words)
    return 0 if 3 * numbers >= len(words) or is_url(text) else max(map(len, phrases))


def _image(table: Table, options: CaptionOptions, on_hand: Iterable[str]) -> Column:
    sample = table.sample
    pool = called(sample, table.image) or _given(table, options, "image")
    if len(pool) == 1:
        return pool[0]
    pool, find = pool or list(sample), photo_finder(tuple(on_hand))
    names = {c: {n: photo_paths(cell[0]) for n, cell in sample[c].items()} for c in pool}
    distinct = {c: {name for cell in names[c].values() for name in cell} for c in pool}
    found = {c: sum(len(find(name)) == 1 for name in distinct[c]) for c in pool}

    def most_found(columns: Iterable[Column], times: int) -> list[Column]:
        counts = {column: found[column] for column in columns if found[column]}
        return [column for column in counts if times * counts[column] >= max(counts.values())]

    def is_same(one: Column, other: Column) -> bool:
        rows = [names[one][n][:1] + names[other][n][:1] for n in names[one] if n in names[other]]
        return bool(rows) and all(
            len(set(map(stem_of, row))) == 1 and all(find(row[0]) == [p] for p in find(row[-1]))
            for row in rows
        )

    photos = [c for c in pool if _holds_photos(sample[c])]
    local = [c for c in photos if not any(map(is_url, distinct[c]))]
    clear = named([c for c in pool if sample[c]], CLEARLY_IMAGE)
    # Row numbers and ratings fit numbered photos too, and so does pandas' unnamed index.
    bare = [c for c in pool if not re.fullmatch(r"column1|unnamed0|index", plain(c[-1]))]
    bare = [c for c in bare if not find(c[-1])]  # Else the header is a row, which would be lost.
    rivals = (
        most_found(photos + clear, 2)
        or (local and list(dict.fromkeys(local + named(pool, [FILE_NAME]))))
        or most_found(bare, 5)
        or clear
        or photos
        or named(pool, IMAGE)
    )
    if rivals:
        usual = named([c for c in rivals if c in photos] or rivals, IMAGE)
        best = max(rivals, key=lambda c: (c in photos, len(distinct[c]), c in usual))
        is_numbers = all(name.isdigit() for name in distinct[best])
        if all(is_same(c, best) for c in rivals if c != best) and (usual or not is_numbers):
            return best
        if len(usual) == 1 and usual[0] in photos:
            return usual[0]
    raise _question(table, options, "image", rivals)


def _captions(table: Table, options: CaptionOptions, free: list[Column]) -> list[Column]:
    sample, given = table.sample, options.caption_column or ""
    several = [called(sample, name.strip()) for name in given.split(",")]
    if not called(sample, given) and all(len(found) == 1 for found in several):
        return [column for (column,) in several]
    has_choice = len(free) > 1
    free = [c for c in free if not _holds_photos(sample[c])] or free
    pool = called(sample, given) or called(sample, table.caption)
    pool = pool or _given(table, options, "caption") or _called_caption(sample, options, free)
    inner = named([column[1:] for column in pool], CAPTION)
    pool = [column for column in pool if column[1:] in inner] or pool
    if len(pool) == 1:
        return pool
    pool = pool or free
    usual = named(pool, CAPTION)
    if filled := [c for c in usual if sample[c]]:
        # Beside whole sentences, a title or a person's name is no rival, unless they are comments.
        is_whole = _is_prose(sample[filled[0]], _SENTENCE_WORDS + 2)
        least = _SENTENCE_WORDS if is_whole and not named(filled[:1], ["comments?"]) else 2
        pool = [c for c in pool if not named([c], [_NEVER_CAPTION])]
        others = [c for c in pool if _is_prose(sample[c], 2 if named([c], CAPTION) else least)]
    else:
        others = [c for c in pool if _words(sample[c]) >= 1.5]
    # caption_1 and caption_2 are both captions, and photo tools write one text to several tags.
    rivals = list(dict.fromkeys((filled or usual) + others))
    chosen = [c for c in rivals if _kind(c) == _kind(rivals[0])]
    is_alone = all(c in chosen or _texts(sample[c]) <= _texts(sample[chosen[0]]) for c in rivals)
    is_likely = usual or (len(chosen) == 1 and _is_prose(sample[chosen[0]]))
    if chosen and is_alone and is_likely and not (has_choice and _is_suspect(chosen[0], sample)):
        return chosen
    raise _question(table, options, "caption", rivals)


def _is_suspect(column: Column, sample: dict[Column, Cells]) -> bool:
    """Cameras and editors write their own name as every photo's description or comment."""
    cells = sample[column]
    if named([column], [r".*(description|comment)"]) and not _varies(cells):
        return True
    return 2 * sum(bool(_NO_CAPTION.search(cell[0])) for cell in cells.values()) > len(cells)


def _called_caption(
    sample: dict[Column, Cells], options: CaptionOptions, free: list[Column]
) -> list[Column]:
    """These win, unless a usual column is plainly more like captions, or is other alt text."""
    free = [c for c in free if any(re.search(r"[^\W\d]", x[0]) for x in sample[c].values())]
    tops = named([column[:1] for column in free], _CLEARLY_CAPTION)
    clear = [column for column in free if column[:1] in tops]
    cells = {n: cell for column in clear for n, cell in sample[column].items()}
    for other in named([column for column in free if column not in clear], CAPTION):
        is_fuller = len(sample[other]) > 2 * len(cells) or not _is_prose(cells)
        is_alt = named([other], [".*alttext"]) and not _texts(sample[other]) <= _texts(cells)
        is_prediction = options.purpose == "results" and named([other], [_PREDICTION])
        if is_prediction or ((is_fuller or is_alt) and _is_prose(sample[other])):
            return []
    return clear


def _given(table: Table, options: CaptionOptions, role: str) -> list[Column]:
    """Where the layout has no names of its own, a name is meant for another of the files."""
    name = getattr(options, f"{role}_column")
    found = called(table.sample, name)
    if name and not found and not table.identify and not (table.image and table.caption):
        raise _question(table, options, role, [])
    return found


def _holds_photos(cells: Cells) -> bool:
    return 2 * sum(is_photo(cell[0]) for cell in cells.values()) > len(cells)


def _words(cells: Cells) -> float:
    return statistics.fmean([word_count(cell[0]) for cell in list(cells.values())[:100]] or [0])


def _is_prose(cells: Cells, words: int = _SENTENCE_WORDS) -> bool:
    return _varies(cells) and _words(cells) >= words


def _varies(cells: Cells) -> bool:
    """Not so a licence or a camera's name."""
    return len(cells) < 3 or len({cell[0] for cell in cells.values()}) > 1


def _kind(column: Column) -> str:
    return plain("".join(column)).rstrip("0123456789")


def _texts(cells: Cells) -> set[tuple[int, str]]:
    return {(n, plain("".join(cell))) for n, cell in cells.items()}


def _question(table: Table, options: CaptionOptions, role: str, rivals: list[Column]) -> DgcnError:
    problem = f"no column clearly holds the {role}"
    if len(rivals) > 1:
        problem = f"the {role} could be in " + " or ".join(repr(".".join(c)) for c in rivals[:10])
    elif (name := getattr(options, f"{role}_column")) and not called(table.sample, name):
        problem = f"there is no column {name!r}"
    fix = f"Name one with `{options.keyword(f'{role}_column')}`"
    if options.purpose == "facts":
        fix = "Call one 'image', and fill it with the photos' names"
    lines = [f"{table.origin}: {problem}. {fix}. These are the columns, with a cell of each:"]
    for column, cells in table.sample.items():
        cell = next((f"{cell[0]!r:.80}" for cell in cells.values()), "(blank)")
        lines.append(f"  {'.'.join(column)!r:.80}: {cell}")
    return DgcnError("\n".join(lines))

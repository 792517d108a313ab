"""Which columns hold the image, its captions and its split.

They are taken by a flag, by a known layout or by name. Any doubt is a question that lists them.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.column_names import (
    ALT_TEXT,
    CAPTION,
    CLEARLY_CAPTION,
    CLEARLY_IMAGE,
    IMAGE,
    IMAGE_ID,
    PREDICTION,
    SPLIT,
    called,
    named,
    plain,
)
from dgcn_jax.readers.captions.facts import fact_columns
from dgcn_jax.readers.captions.tables import CaptionOptions, Cells, Column, Table
from dgcn_jax.readers.matching import stem_of
from dgcn_jax.readers.names import is_photo, is_url, photo_path
from dgcn_jax.text.tokenizer import UNSPACED

# The columns that tell a layout: WordPress's REST API and its media export, and Kaggle's Flickr30k.
_WORDPRESS = ({"captionrendered"}, {"id", "filename", "url"})
_FLICKR30K = {"commentnumber", "comment"}
# Two characters of an unspaced script count as a word.
_WORD = regex.compile(rf"[{UNSPACED}]{{1,2}}|[^\s{UNSPACED}]+", regex.V1)
_SENTENCE_WORDS = 3


class Fields(NamedTuple):
    image: Column | None
    captions: list[Column]
    split: Column | None
    alias: Column | None
    """Another id of the image."""
    facts: dict[Column, str]
    """With the fact that each holds."""
    is_html: bool
    """Whether the layout's text has tags and entities."""


def choose_fields(table: Table, options: CaptionOptions) -> Fields:
    columns = list(table.sample)
    is_wordpress = any(layout <= _names(columns) for layout in _WORDPRESS)
    # WordPress dates a photo by its upload.
    filled = [c for c in columns if table.sample[c] and not (is_wordpress and named([c], ["date"]))]
    if options.purpose == "facts":
        photo = _image(table, options)
        facts = fact_columns(set(filled) - {photo}, options)
        return Fields(photo, [], None, None, facts, is_wordpress)
    splits = _given(table, options, "split") or named(columns, SPLIT)
    splits = [] if options.split_column == "" or table.identify else splits
    if len(splits) > 1:
        raise _question(table, options, "split", splits)
    if table.identify:
        image = None
    elif options.needs_images:
        image = _image(table, options)
    else:  # Sentences need the image only for the split that it is in.
        image = next(iter(named(columns, CLEARLY_IMAGE)), None) if splits else None
    captions = _captions(table, options, [c for c in columns if c != image and c not in splits])
    if image in captions:
        raise _question(table, options, "image", [])
    ids = [c for c in named(columns, [IMAGE_ID]) + named(columns, IMAGE) if c != image]
    ids = [c for c in ids if image and not _holds_photos(table.sample[c])]
    free = [c for c in filled if c != image and c not in captions]
    facts = fact_columns(free, options) if options.purpose == "captions" else {}
    split, alias = next(iter(splits), None), next(iter(ids), None)
    return Fields(image, captions, split, alias, facts, is_wordpress)


def fit(table: Table, options: CaptionOptions) -> int:
    """2 if the table is clearly of captions of images, 1 if it may be, else 0."""
    tops, cells = [column[:1] for column in table.sample], table.sample.values()
    by_name = names_fit([top for (top,) in tops], options)
    if not (named(tops, CAPTION) or by_name or any(map(_holds_sentences, cells))):
        return 0
    if any(map(_holds_photos, cells)) or named(tops, CLEARLY_IMAGE):
        return 2
    return by_name or int(not options.needs_images and bool(named(tops, CAPTION)))


def names_fit(names: Iterable[str], options: CaptionOptions) -> int:
    """As `fit`, by the columns' names alone."""
    columns = [(name,) for name in names]
    is_clear = called(columns, options.image_column) or named(columns, CLEARLY_IMAGE)
    has_facts = options.purpose == "facts" and (
        fact_columns(columns, options) or (is_clear and columns[1:])
    )
    if not (has_facts or called(columns, options.caption_column) or _caption_names(columns)):
        return 0
    return 2 if is_clear else int(bool(named(columns, IMAGE)))


def word_count(text: str) -> int:
    """Of the longest phrase, so that a list of tags is short. Dates and model numbers have none."""
    phrases = [_WORD.findall(phrase) for phrase in re.split("[,;|]", text[:300])]
    words = [word for phrase in phrases for word in phrase]
    numbers = sum(any(map(str.isdigit, word)) for word in words)
    return 0 if 3 * numbers >= len(words) or is_url(text) else max(map(len, phrases))


def _image(table: Table, options: CaptionOptions) -> Column:
    sample = table.sample
    given = called(sample, table.image) or _given(table, options, "image")
    if len(given) == 1:
        return given[0]
    filled = [column for column in given or sample if sample[column]]
    photos = [column for column in filled if _holds_photos(sample[column])]
    candidates = (
        named(photos, CLEARLY_IMAGE)
        or named(filled, CLEARLY_IMAGE) + (named(photos, IMAGE) or photos)
        or named(filled, IMAGE)
    )

    def rank(column: Column) -> tuple[bool, int, int]:
        """The shortest spelling that tells namesakes apart."""
        names = {cell[0] for cell in sample[column].values()}
        return column in photos, len(names), -sum(map(len, names))

    # A photo's name, its path and its URL are one answer.
    if len({_stems(sample[column]) for column in candidates}) == 1:
        return max(candidates, key=rank)
    raise _question(table, options, "image", candidates)


def _captions(table: Table, options: CaptionOptions, free: list[Column]) -> list[Column]:
    sample, flag = table.sample, options.caption_column or ""
    several = [called(sample, name.strip()) for name in flag.split(",")]
    if not called(sample, flag) and all(len(found) == 1 for found in several):
        return [column for (column,) in several]
    free = [column for column in free if not _holds_photos(sample[column])] or free
    candidates = (
        called(sample, flag)
        or called(sample, table.caption)
        or _given(table, options, "caption")
        or _named_captions(sample, options, free)
        or _only_text(sample, options, free)
    )
    inner = named([column[1:] for column in candidates], CAPTION)
    candidates = [column for column in candidates if column[1:] in inner] or candidates
    # caption_1 and caption_2 are both captions.
    if len({name.rstrip("0123456789") for name in _names(candidates)}) == 1:
        return candidates
    raise _question(table, options, "caption", candidates)


def _named_captions(
    sample: dict[Column, Cells], options: CaptionOptions, free: list[Column]
) -> list[Column]:
    """Beside `caption`, other alt text or a model's prediction may be the one that is meant."""
    filled = [column for column in free if sample[column]]
    has_text = any(_holds_sentences(sample[column]) for column in filled)
    found = _caption_names(filled) or ([] if has_text else _caption_names(free))
    others = named(filled, [PREDICTION if options.purpose == "results" else ALT_TEXT])
    return found + [c for c in others if all(sample[c] != sample[one] for one in found)]


def _caption_names(columns: Sequence[Column]) -> list[Column]:
    if _names(columns) >= _FLICKR30K:
        return named(columns, ["comment"])
    tops = named([column[:1] for column in columns], CLEARLY_CAPTION)
    return [column for column in columns if column[:1] in tops] or named(columns, CAPTION)


def _only_text(
    sample: dict[Column, Cells], options: CaptionOptions, free: list[Column]
) -> list[Column]:
    """The only other column, unless it is of labels or of facts other than a title."""
    is_text = len(free) == 1 and _holds_sentences(sample[free[0]])
    return free if is_text and set(fact_columns(free, options).values()) <= {"title"} else []


def _given(table: Table, options: CaptionOptions, role: str) -> list[Column]:
    """Where the layout has no names of its own, a name is meant for another of the files."""
    name = getattr(options, f"{role}_column")
    found = called(table.sample, name)
    if name and not found and not table.identify and not (table.image and table.caption):
        raise _question(table, options, role, [])
    return found


def _holds_photos(cells: Cells) -> bool:
    return 2 * sum(is_photo(cell[0]) for cell in cells.values()) > len(cells)


def _holds_sentences(cells: Cells) -> bool:
    """Not so labels, or a licence that every row repeats."""
    if len(cells) > 2 and len({cell[0] for cell in cells.values()}) == 1:
        return False
    return any(word_count(cell[0]) >= _SENTENCE_WORDS for cell in cells.values())


def _stems(cells: Cells) -> tuple[str, ...]:
    return tuple(stem_of(photo_path(cell[0])) for cell in cells.values())


def _names(columns: Iterable[Column]) -> set[str]:
    return {plain("".join(column)) for column in columns}


def _question(
    table: Table, options: CaptionOptions, role: str, candidates: list[Column]
) -> DgcnError:
    problem = f"no column clearly holds the {role}"
    if len(candidates) > 1:
        names = (repr(".".join(column)) for column in candidates[:10])
        problem = f"the {role} could be in {' or '.join(names)}"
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

"""The choice of columns in the exports of shops, wikis, photo tools and labelling tools."""

import csv
import io
import json
from pathlib import Path

import pytest

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.folders import Photos
from dgcn_jax.readers.captions.reading import CaptionOptions, read_captions
from dgcn_jax.readers.matching import match_photos

CASES = Path(__file__).with_name("cases")
TEXTS = [
    "A brown dog sleeps on a porch.",
    "Two boats lie at a wooden pier.",
    "A bowl of soup stands on a table.",
    "A red tram crosses a bridge.",
]
NUMBERED = [f"{n}.jpg" for n in range(1, 5)]
NAMED = [f"p{name}" for name in NUMBERED]


def pairs(path, photos, **options):
    """The first caption of each photo, in the order of `photos`."""
    on_hand = Photos(dict.fromkeys(photos, Path()))
    images, _ = read_captions([path], CaptionOptions(**options), on_hand)
    matched, _ = match_photos(images, photos)
    return [matched[photo].captions[0] for photo in photos if photo in matched]


def export(template):
    """Four records of a JSON template, or of a header and a row with pipes between their cells.

    <n> is the photo's number, <text> its caption, <row> the record's number and <ad> other prose.
    """
    header, _, template = template.rpartition("\n")
    rows = [
        template.replace("<n>", str(n))
        .replace("<text>", TEXTS[n - 1])
        .replace("<row>", str(row))
        .replace("<ad>", f"Order our {TEXTS[n - 1].split()[2]} print today with free delivery")
        for row, n in enumerate((3, 1, 4, 2), 1)
    ]
    if not header:
        return [json.loads(row) for row in rows]
    text = io.StringIO()
    csv.writer(text).writerows(row.split("|") for row in [header, *rows])
    return text.getvalue()


@pytest.mark.parametrize(
    ("name", "photos", "options"),
    [
        ("label-studio.csv", NUMBERED, {}),
        ("label-studio-full.json", NAMED[:2], {}),
        ("shopify.csv", NAMED, {}),
        ("prompt-column.jsonl", NAMED, {}),
        ("conceptual.tsv", NAMED, {}),
    ],
)
def test_cases(name, photos, options):
    assert pairs(CASES / name, photos, **options) == TEXTS[: len(photos)]
    # Without photos, as when scoring, the same columns are read.
    images, _ = read_captions([CASES / name], CaptionOptions(**options))
    matched, _ = match_photos(images, photos)
    assert [matched[photo].captions for photo in photos] == [(t,) for t in TEXTS[: len(photos)]]


def test_a_path_reaches_into_lists(captions_of, file):
    options = {"image_column": "media.uri", "caption_column": "media.title"}
    assert pairs(CASES / "instagram-posts.json", NAMED, **options)[1].startswith("Two boats")
    posts = [
        {"media": [{"uri": "a.jpg", "title": "one"}, {"uri": "b.jpg", "title": "two"}]},
        {"media": [{"uri": "c.jpg", "title": ""}], "title": "three"},
    ]
    found = captions_of(file(posts), caption_column="media.title,title")
    assert found == {"a.jpg": ("one",), "b.jpg": ("two",), "c.jpg": ("three",)}


def test_a_question_shows_a_cell_of_every_column(file):
    text = (CASES / "shopify.csv").read_text().replace("Image Alt Text", "Bildtext")
    with pytest.raises(DgcnError, match="Name one with `caption_column`") as question:
        read_captions([file(text)])
    header, first = list(csv.reader(text.splitlines()))[:2]
    shown = [
        f"  {name!r}: {repr(cell) if cell else '(blank)'}"
        for name, cell in zip(header, first, strict=True)
    ]
    assert str(question.value).split("\n")[1:] == shown


@pytest.mark.parametrize(
    "template",
    [
        "SourceFile|FileName|Model|CreateDate|Description|ImageDescription|Keywords|Copyright\n"
        "./<n>.jpg|<n>.jpg|Canon EOS 5D|2024:01:0<n> 10:00|<text>|<text>|a, b, c<n>|All mine, all",
        "File Name|Title|Caption|Rating\n<n>.CR2|<ad>|<text>|<row>",
        "id|title|url|description|license\n"
        "<row>|File:<n>.jpg|https://example.org/a/ab/<n>.jpg|<text>|Free for any use",
        "ID|Name|Images|Alt text\n<row>|Print|https://example.org/<n>.jpg?w=9, b<n>.jpg|<text>",
        "Name|Attachments|Caption\n<row>|<n>.jpg (https://example.org/x<row>)|<text>",
        "id|photo_no|caption\n<row>|<n>|<text>",
        "|id|caption\n<row>|<n>|<text>",
        "id|captioning|caption\n<row>|/data/upload/7/12345678-<n>.jpg|<text>",
        'id|captioning|caption\n<row>|s3://bucket/<n>.jpg|{"text": ["<text>", "Another."]}',
        "image|conditioning_image|text\n<n>.jpg|<row>.jpg|<text>",
        'filename|file_attributes|region_attributes\n<n>.jpg|{"caption": "<text>"}|{}',
        "File Name|Caption|Alt Text\n<n>.jpg|<text>|<text>",
        "image_id|caption\n<n>.0|<text>",
        "Filename|Description|Keywords\n<n>.jpg|<text>|outdoors calm summer light no<n>",
        "Datei|Beschreibung\n<n>.jpg|<text>",
        '{"id": <row>, "image": {"path": "<n>.jpg"}, "annotations": [{"caption": "<text>"}]}',
        '{"title": "<n>.jpg", "description": "<text>", "taken": {"formatted": "<n> Jan 2024"}}',
        '{"id": "<row>", "description": "<text>", "original": "https://example.org/<n>.jpg"}',
        '{"file_name": "<n>.jpg", "text": "<text>", "tokens": ["a", "b"], "tags": ["a b", "c"]}',
    ],
)
def test_exports_that_leave_no_doubt(file, template):
    assert pairs(file(export(template)), NUMBERED) == TEXTS


@pytest.mark.parametrize(
    ("template", "role", "answer"),
    [
        ("Nr|Datei|Beschreibung\n<row>|<n>.jpg|<text>", "caption", "beschreibung"),
        ("SourceFile|Comment|Title\n<n>.jpg|Created with GIMP|<text>", "caption", "title"),
        ("image|Caption|Headline\n<n>.jpg||<text>", "caption", "Headline"),
        ("image|Image Alt Text|SEO Description\n<n>.jpg||<ad>", "caption", ""),
        ("image|Caption|Alt Text\n<n>.jpg|Photo by Ann Lee|<text>", "caption", "alt text"),
        ("URL|Caption|Alt Text\nhttps://example.org/<n>.jpg|<ad>|<text>", "caption", "alt text"),
        ("name|comment|title\n<n>.jpg|Uploaded with a wizard|File:<n>.jpg", "caption", ""),
        ("file|title|comment\n<n>.jpg|Old town, Lisbon, May, no<n>|<ad>", "caption", ""),
        ("image|licence\n<n>.jpg|Free for any use", "caption", ""),
        ("image|photographer\n<n>.jpg|Ann Lee", "caption", ""),
        ("Photo|Original|caption\n<row>|<n>.jpg|<text>", "image", "Original"),
        ("rating|caption\n<row>|<text>", "image", ""),
        ("before|after|caption\n<row>.jpg|<n>.jpg|<text>", "image", "after"),
    ],
)
def test_exports_that_raise_a_question(file, template, role, answer):
    path = file(export(template))
    with pytest.raises(DgcnError, match=f"Name one with `{role}_column`"):
        pairs(path, NUMBERED)
    if answer:
        assert pairs(path, NUMBERED, **{f"{role}_column": answer}) == TEXTS


def test_records_under_keys_of_a_tools_own(file):
    records = export('{"filename": "<n>.jpg", "file_attributes": {"caption": "<text>"}}')
    assert pairs(file({f"{one['filename']}1234": one for one in records}), NUMBERED) == TEXTS


@pytest.mark.parametrize("suffix", [".jpg", ""])
def test_a_third_column_without_a_header_loses_no_row(file, suffix):
    path = file("".join(f"p{n}{suffix}\t{text}\t-\n" for n, text in enumerate(TEXTS, 1)))
    options = {"image_column": None if suffix else "column 1", "caption_column": "column 2"}
    assert pairs(path, NAMED, **options) == TEXTS


def test_unused_columns_are_named_and_missing_values_are_empty(file):
    text = "image,caption,notes\na.jpg,A dog, wet\nb.jpg,#N/A,\nb.jpg,nan,\nb.jpg,NULL,\n"
    (image,), skipped = read_captions([path := file(text)], notes=(notes := []))
    assert image.captions == ("A dog",)
    assert [one.reason for one in skipped[:3]] == ["empty caption"] * 3
    assert notes == [
        f"Read {path}: images from 'image'; captions from 'caption'; not used: 'notes'."
    ]


def test_two_uploads_of_one_name_take_no_photo(file):
    text = "image,caption\n0a1b2c3d-p1.jpg,A dog\n1a1b2c3d-p1.jpg,A cat\n"
    assert pairs(file(text), NAMED) == []


def test_xml_is_refused(file):
    with pytest.raises(DgcnError, match="is XML"):
        read_captions([file('<?xml version="1.0"?>\n<image name="a.jpg">a, b.jpg, c</image>')])

"""Workbooks, Parquet and gzip."""

import csv
import gzip
import io
import tracemalloc
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.folders import Photos
from dgcn_jax.readers.captions import workbook as workbooks
from dgcn_jax.readers.captions.reading import CaptionOptions, read_captions
from dgcn_jax.readers.user_text import ALWAYS_UNPACKED, MAX_UNPACKED, unpacked_limit

ROWS = [
    ("image", "caption", "split"),
    ("a.jpg", 'A "dog", wet.', "train"),
    ("a.jpg", "Un café\nnoir", "train"),
    ("b.jpg", "一只狗", "val"),
]


def as_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def as_workbook(**sheets):
    book, content = openpyxl.Workbook(write_only=True), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def as_parquet(columns, **options):
    content = io.BytesIO()
    pq.write_table(pa.table(columns), content, **options)
    return content.getvalue()


def with_sheet(old, new):
    """A workbook of ROWS, with a change to its sheet's XML."""
    content = io.BytesIO()
    source = zipfile.ZipFile(io.BytesIO(as_workbook(one=ROWS)))
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in source.namelist():
            data = source.read(name)
            archive.writestr(name, data.replace(old, new) if "sheet1" in name else data)
    return content.getvalue()


COLUMNS = {name: list(values) for name, *values in zip(*ROWS, strict=True)}
PACKED = {
    "gzip": lambda: gzip.compress(as_csv(ROWS)),
    "workbook": lambda: as_workbook(Test=ROWS),
    "titled workbook": lambda: as_workbook(
        notes=[["Made by", "me"]], data=[["Pets"], [], *([None, *row] for row in ROWS)]
    ),
    "sheets as splits": lambda: as_workbook(
        Train=[row[:2] for row in ROWS[:3]], Validation=[ROWS[3][:2]]
    ),
    "parquet": lambda: as_parquet(COLUMNS, row_group_size=2),
    "plain parquet": lambda: as_parquet({**COLUMNS, "hash": [b"x"] * 3}, use_dictionary=False),
}


@pytest.mark.parametrize("kind", PACKED)
def test_each_gives_what_the_csv_gives(file, kind):
    assert read_captions([file(PACKED[kind]())]) == read_captions([file(as_csv(ROWS))])


@pytest.mark.parametrize("kind", ["gzip", "workbook", "parquet"])
def test_damage_is_named(file, kind):
    content = PACKED[kind]()
    for damaged in (content[:-20], content[:40] + b"\xff" * (len(content) - 60) + content[-20:]):
        with pytest.raises(DgcnError, match="file is (a )?damaged"):
            read_captions([file(damaged)])


def test_cells_are_read_as_excel_shows_them(file):
    rows = [("image", "caption"), (42.0, 1984), (42, "'=1_x000D_two"), (42, "#NAME?")]
    (image,), (skipped,) = read_captions([file(as_workbook(one=rows))])
    assert (image.id, image.captions, skipped.reason) == ("42", ("1984", "=1 two"), "empty caption")


def test_a_name_that_looks_like_an_escape_stays_as_written(file, captions_of):
    rows = [("image", "caption"), ("tile_x0010_y0020.jpg", "A field")]
    assert captions_of(file(as_workbook(one=rows))) == {"tile_x0010_y0020.jpg": ("A field",)}


def test_two_sheets_of_captions_need_a_flag(file, captions_of):
    path = file(as_workbook(English=ROWS, French=[ROWS[0], ("a.jpg", "Un chien")]))
    with pytest.raises(DgcnError, match="'English', 'French'.*`records`"):
        captions_of(path)
    assert captions_of(path, records=("french",)) == {"a.jpg": ("Un chien",)}


def test_photos_inside_parquet_are_told_apart_by_content(file, tmp_path):
    cells = [("1.jpg", b"one"), ("1.jpg", b"two"), ("1.jpg", b"one"), (None, b"three")]
    column = [{"bytes": content, "path": name} for name, content in [*cells, ("far.jpg", None)]]
    path = file(as_parquet({"image": column, "text": [[c] for c in "abcde"], "id": range(5)}))
    photos = Photos(scratch=tmp_path)
    *inside, outside = read_captions([path], CaptionOptions(), photos)[0]
    found = [(photos.files[image.file_name].read_bytes(), image.captions) for image in inside]
    assert found == [(b"one", ("a", "c")), (b"two", ("b",)), (b"three", ("d",))]
    assert (inside[0].id, outside.id) == ("1.jpg", "far.jpg")
    assert read_captions([path])[0] == [*inside, outside]


def test_the_hub_names_its_files_after_splits_and_may_name_photos_in_a_column(file):
    paths = [
        file(
            as_parquet({"image": [name.encode()], "filename": [f"{name}.jpg"], "caption": ["x"]}),
            f"{name}-00000-of-00001.parquet",
        )
        for name in ("train", "validation")
    ]
    found = [(image.id, image.split) for image in read_captions(paths)[0]]
    assert found == [("train.jpg", "train"), ("validation.jpg", "val")]
    assert read_captions(paths[:1])[0][0].split is None


def repeated(value, count):
    return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), count), [value])


BOMBS = {
    "gzip": lambda: gzip.compress(b"\n" * 2**20) * 1000,
    "workbook": lambda: with_sheet(b"<sheetData>", b"<sheetData>" + b" " * ALWAYS_UNPACKED),
    "long values": lambda: as_parquet(
        {"image": repeated("a.jpg", 10_000), "caption": repeated("x" * 500_000, 10_000)},
        store_schema=False,
    ),
    "many rows": lambda: as_parquet(dict.fromkeys(ROWS[0], repeated("x", 10**6))),
    "a long list": lambda: as_parquet(
        {
            "image": ["a"],
            "caption": pa.ListArray.from_arrays([0, 9000], repeated("x" * 9000, 9000)),
        },
        store_schema=False,
    ),
    "photos": lambda: as_parquet(
        {"image": repeated(b"x" * 500_000, 10_000), "caption": repeated("x", 10_000)},
        store_schema=False,
    ),
}


@pytest.mark.parametrize("kind", BOMBS)
def test_a_small_file_that_unpacks_to_a_huge_one_is_refused_unread(file, kind):
    path = file(BOMBS[kind]())
    tracemalloc.start()
    try:
        with pytest.raises(DgcnError, match="more than [0-9,]+ MiB"):
            read_captions([path])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2.5 * unpacked_limit(path.stat().st_size) < MAX_UNPACKED * 2


def test_a_far_row_is_not_walked_to(file, monkeypatch):
    monkeypatch.setattr(workbooks, "MAX_ROWS", 1000)
    with pytest.raises(DgcnError, match="more than 1,000 rows"):
        read_captions([file(with_sheet(b'<row r="4"', b'<row r="99999999999"'))])

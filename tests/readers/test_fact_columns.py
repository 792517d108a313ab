"""Which columns of a table are facts, and how their cells are read."""

import datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.containers import read_file
from dgcn_jax.readers.captions.merging import joined_facts
from dgcn_jax.readers.captions.reading import CaptionOptions, read_captions
from dgcn_jax.values import Facts

LONG = "Bergen " * 26_000


def facts_of(path):
    """Of a table about one photo."""
    rows = read_file(path, CaptionOptions(split_column="", purpose="facts"))
    return joined_facts(row.image.facts for row in rows)


def workbook(path, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("photo", ["a.jpg", "a"])
def test_a_name_or_a_state_is_a_column_and_no_fact(file, photo):
    facts = facts_of(file(f"Image,Name, STATE ,Box\n{photo},Summer picnic,damaged,\n"))
    assert not facts
    assert facts.columns == {"name": "Summer picnic", "state": "damaged", "box": ""}


def test_a_photos_rows_give_the_first_filled_cell_of_each_column(file):
    facts = facts_of(file("image,people,state,box\na.jpg,Ann,,\na.jpg,Tom,torn,\n"))
    assert facts.columns == {"people": "Ann", "state": "torn", "box": ""}


def test_a_table_of_captions_keeps_no_other_columns(file):
    (image,), _ = read_captions([file("image,caption,state,year\na.jpg,A dog,torn,1987\n")])
    assert (image.facts, image.facts.columns) == (Facts(date="1987"), {})


@pytest.mark.parametrize(
    ("cell", "people"),
    [
        ("Okafor, Jane", ["Okafor, Jane"]),
        ("Berg, Nils, 1901-1980", ["Berg, Nils, 1901-1980"]),
        ("Tom Lee, Ada Obi", ["Tom Lee, Ada Obi"]),
        ("Lee, Tom; Obi, Ada", ["Lee, Tom", "Obi, Ada"]),
        ("Jane Okafor and Tom Lee", ["Jane Okafor and Tom Lee"]),
        ("unknown", ["unknown"]),
        ("2", ["2"]),
    ],
)
def test_people_stay_as_written(file, cell, people):
    facts = facts_of(file(f'image,people\na.jpg,"{cell}"\n'))
    assert facts == Facts(people=people) and facts.lines() == [("People", cell)]


@pytest.mark.parametrize(
    "name", ["date", "Year", "Date Taken", "EXIF:DateTimeOriginal", "Dublin Core:Date", "dc.date"]
)
def test_a_date_stays_as_written(file, name):
    assert facts_of(file(f"image,{name}\na.jpg,01/02/1987\n")).date == "01/02/1987"


@pytest.mark.parametrize("name", ["Date Uploaded", "FileModifyDate", "created_at", "Date modified"])
def test_the_date_of_a_file_is_no_fact(file, name):
    assert not facts_of(file(f"image,{name}\na.jpg,2020-05-01\n"))


def test_a_year_as_pandas_writes_it(file):
    assert facts_of(file("image,year\na.jpg,1987.0\n")).date == "1987"


def test_a_count_of_days_is_refused(file):
    with pytest.raises(DgcnError, match="line 2: the date 31930 looks like a spreadsheet's"):
        facts_of(file("image,date\na.jpg,31930\n"))


def test_line_breaks_and_odd_spaces_read_alike_in_a_csv_and_a_workbook(file, tmp_path):
    rows = [["image", "people", "Box\xa0label"], ["a.jpg", "Ann\nTom", "A\u030asa\xa0Berg\n12"]]
    text = "".join('"' + '","'.join(row) + '"\n' for row in rows)
    for path in (file(text), workbook(tmp_path / "a.xlsx", *rows)):
        facts = facts_of(path)
        assert (facts.people, facts.columns["box label"]) == (("Ann", "Tom"), "Åsa Berg 12")


def test_the_most_exact_date_wins(file):
    assert facts_of(file("image,year,date,date taken\na.jpg,1987,June 1987,\n")).date == "June 1987"


@pytest.mark.parametrize(
    ("value", "typed"),
    [
        (datetime.date(1987, 6, 2), "1987-06-02"),
        (datetime.datetime(1987, 6, 2), "1987-06-02"),
        (datetime.datetime(1987, 6, 2, 10, 30, 5), "1987-06-02 10:30:05"),
        (1987.0, "1987"),
    ],
)
def test_a_date_cell_reads_as_it_is_typed_in_a_csv(tmp_path, value, typed):
    pq.write_table(pa.table({"image": ["a.jpg"], "date": [value]}), tmp_path / "a.parquet")
    workbook(tmp_path / "a.xlsx", ["image", "date"], ["a.jpg", value])
    assert facts_of(tmp_path / "a.xlsx").date == facts_of(tmp_path / "a.parquet").date == typed


@pytest.mark.parametrize("read", [facts_of, lambda path: read_captions([path])])
@pytest.mark.parametrize(
    ("content", "limit"),
    [
        (f"image,caption,City\na.jpg,A dog,{LONG}\n", "131,072"),
        (f'image;caption;City\na.jpg;A dog;"{LONG}"\n', "131,072"),
        (f"image\tcaption\tCity\na.jpg\tA dog\t{LONG}\n", "131,072"),
        (f"image,caption,{LONG}\na.jpg,A dog,x\n", "131,072"),
        ([{"image": "a.jpg", "caption": "A dog", "City": LONG}], "10,000"),
    ],
    ids=["csv", "quoted", "tsv", "header", "json"],
)
def test_a_huge_cell_is_refused_with_the_limit(file, read, content, limit):
    with pytest.raises(DgcnError, match=f"more than {limit} characters, which is the limit"):
        read(file(content))


def test_a_huge_cell_that_is_no_fact_is_refused_in_a_table_of_facts(file):
    with pytest.raises(DgcnError, match="'notes' has more than 131,072 characters"):
        facts_of(file([{"image": "a.jpg", "notes": LONG}]))

from pathlib import Path

import openpyxl
import pytest

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.reading import read_captions
from dgcn_jax.readers.facts import FactsSource
from dgcn_jax.values import Facts

PHOTOS = {name: Path("x", name) for name in ("day/a.jpg", "day/b.jpg", "day/c.jpg")}
WANTED = [Facts(place="Oslo, Norway", people=["Jane O", "Tom"]), Facts(people="Åsa"), Facts()]


def read(table):
    return list(map(FactsSource(table, PHOTOS).of, PHOTOS))


@pytest.mark.parametrize(
    "content",
    [
        'image,people,place\na.jpg,"Jane O; Tom","Oslo, Norway"\nb.jpg,Åsa,\n',
        "\ufeffMy archive\r\n\r\nFile Name;Names;City;Country\r\nA.JPG;Jane O|Tom;Oslo;Norway\r\n"
        "B.JPG;A\u030asa;#N/A;\r\nz.jpg;Zoe;;\r\n",
        "photo\tperson 1\tperson 2\tlocation\na\tJane O\tTom\tOslo, Norway\n"
        "b\tÅsa\t\t59.91, 10.75\n",
        'image,person,place\na.jpg,Jane O,"Oslo, Norway"\na.jpg,Tom,\nb.jpg,Åsa,\n',
        "SourceFile,PersonInImage,City,Country,GPSLatitude\n"
        './x/day/a.jpg,"Jane O; Tom",Oslo,Norway,59.9'
        "\n./x/day/b.jpg,Åsa,,,\n",
        '{"image": "a.jpg", "people": ["Jane O", "Tom"], "place": "Oslo, Norway"}\n'
        '{"image": "b.jpg", "people": "Åsa", "place": null}\n',
        {
            "a.jpg": {"people": ["Jane O", "Tom"], "place": "Oslo, Norway"},
            "b.jpg": {"people": "Åsa"},
        },
    ],
)
def test_tables_as_people_save_them(file, content):
    assert read(file(content)) == WANTED


def test_a_namesake_in_another_folder_does_not_get_the_facts(file):
    table = file("image,people\nday1/a.jpg,Jane\nday2/a.jpg,Tom\nday2/b.jpg,Ann\n")
    photos = {name: Path("day1", name) for name in ("a.jpg", "b.jpg")}
    assert list(map(FactsSource(table, photos).of, photos)) == [Facts(people="Jane"), Facts()]


@pytest.mark.parametrize(
    ("name", "is_its"),
    [
        ("1988/100CANON/a.jpg", True),
        (r"D:\Archive\1988\100CANON\a.jpg", True),
        ("1987/100CANON/a.jpg", False),
        ("/home/ann/1987/100CANON/a.jpg", False),
    ],
)
def test_a_rows_folders_count_above_the_one_that_was_given(file, name, is_its):
    photos = {"100CANON/a.jpg": Path("photos/1988/100CANON/a.jpg")}
    facts = FactsSource(file(f"image,people\n{name},Jane\n"), photos).of("100CANON/a.jpg")
    assert bool(facts) == is_its


def test_one_photo_needs_no_row(file):
    assert not FactsSource(file("image,people\na.jpg,Jane\n"), {"b.jpg": Path("b.jpg")}).of("b.jpg")


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the archive", "Ask Ann"])
    sheet = book.create_sheet("Facts")
    for row in (
        ["Photo", "People", "Place"],
        ["a.jpg", "Jane O; Tom", "Oslo, Norway"],
        ["b.jpg", "Åsa"],
    ):
        sheet.append(row)
    book.save(tmp_path / "facts.xlsx")
    assert read(tmp_path / "facts.xlsx") == WANTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a.jpg,Jane\nb.jpg,Tom\n", "no facts in .* Give it a header"),
        ("image,people\nx.jpg,Jane\n", "No row .* names 'x.jpg', and a photo is 'x/day/a.jpg'"),
        ("people,place\nJane,Oslo\n", "Call one 'image'"),
        ("Jane", "no table with a header"),
        ("image,people\na.jpg,Åsa\n".encode("cp1252"), "encoding=cp1252"),
    ],
)
def test_a_table_that_cannot_be_used_says_why(file, content, message):
    with pytest.raises(DgcnError, match=message):
        read(file(content))


def test_columns_beside_captions_are_facts_and_the_notes_say_so(file):
    header = "image,caption,Title,people,tags,name,location\n"
    rows = (
        'a.jpg,A woman rows a small boat,Launch,"Okafor, Jane; Lee, Tom","sea, boat",Ann,x/a.jpg\n'
    )
    (image,), _ = read_captions([file(header + rows)], notes=(notes := []))
    assert image.facts.lines() == [
        ("Title", "Launch"),
        ("People", "Okafor, Jane; Lee, Tom"),
        ("Keywords", "sea, boat"),
    ]
    assert "facts from 'Title', 'location', 'people', 'tags'; not used: 'name'" in notes[0]


def test_long_names_are_no_rival_of_a_column_of_descriptions(file):
    rows = [
        f"{n}.jpg,A woman rows boat {n} out to sea,Jane Okafor and Tom Lee {n}" for n in range(4)
    ]
    images, _ = read_captions([file("\n".join(["image,description,people", *rows]))])
    assert images[0].captions == ("A woman rows boat 0 out to sea",) and images[0].facts.people

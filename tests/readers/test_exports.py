"""Tables as archives' and websites' software exports them. The words are our own."""

import pytest

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.reading import read_captions
from dgcn_jax.values import Facts

FERRY, MILL = "A ferry is tied up at a wooden pier.", "A stone mill stands beside a stream."


def test_contentdm_has_the_photo_last_and_commas_in_its_names(file):
    text = (
        "Title\tDescription\tPeople\tSubject\t"
        "CONTENTdm number\tCONTENTdm file name\tCONTENTdm file path\n"
        f"North pier\t{FERRY}\tOkafor, Jane\tHarbors; Boats\t0\tp1.jpg\t/town/image/p1.jpg\n"
        f"The mill\t{MILL}\tBerg, Nils, 1901-1980\tMills; Rivers\t2\tp3.jpg\t/town/image/p3.jpg\n"
    )
    images, skipped = read_captions([file(text)])
    assert [(image.id, image.captions, image.facts) for image in images] == [
        ("p1.jpg", (FERRY,), Facts("North pier", people="Okafor, Jane")),
        ("p3.jpg", (MILL,), Facts("The mill", people="Berg, Nils, 1901-1980")),
    ]
    assert not skipped


def test_german_columns_are_a_question_that_shows_whole_cells(file, captions_of):
    ferry, mill = "Eine Fähre, die am Pier liegt.", "Eine Mühle, die am Bach steht."
    path = file(f"Titel;Beschreibung;Datei\nNordpier;{ferry};p1.jpg\nMühle;{mill};p3.jpg\n")
    with pytest.raises(DgcnError, match=f"(?s)`caption_column`.*'Beschreibung': '{ferry}'"):
        captions_of(path)
    found = captions_of(path, caption_column="Beschreibung")
    assert found == {"p1.jpg": (ferry,), "p3.jpg": (mill,)}


def test_omeka_gives_dublin_cores_title_subject_and_date(file):
    header = ",".join(f"Dublin Core:{name}" for name in ("Title", "Description", "Subject", "Date"))
    row = f"North pier,{FERRY},Harbors; Boats,about 1950,town,https://example.org/files/p1.jpg"
    (image,), _ = read_captions([file(f"{header},tags,file\n{row}\n")])
    assert image.captions == (FERRY,)
    keywords = ["Harbors", "Boats", "town"]
    assert image.facts == Facts("North pier", keywords=keywords, date="about 1950")


HTML = "<p>The town&#8217;s pier &amp; <em>more</em>: 1 &lt; 2.</p>"
URL = "https://example.org/uploads/p1.jpg"


@pytest.mark.parametrize(
    "content",
    [
        f'ID,File Name,Caption,URL,Date\n50,p1.jpg,"{HTML}",{URL},2020-05-01\n',
        [
            {
                "id": 50,
                "date": "2020-05-01T10:00:00",
                "guid": {"rendered": URL},
                "title": {"rendered": "p1"},
                "caption": {"rendered": f"{HTML}\n"},
                "alt_text": "",
                "source_url": URL,
            }
        ],
    ],
)
def test_wordpress_gives_plain_text_and_no_upload_date(file, content):
    (image,), _ = read_captions([file(content)])
    assert image.file_name.endswith("p1.jpg") and not image.facts
    assert image.captions == ("The town\u2019s pier & more: 1 < 2.",)


@pytest.mark.parametrize("caption", ["<script>", "a < b & c", HTML])
def test_markup_in_an_ordinary_table_stays_text(file, captions_of, caption):
    assert captions_of(file(f"id,image,caption\n1,a.jpg,{caption}\n")) == {"a.jpg": (caption,)}


@pytest.mark.parametrize("row", ["p1.jpg,/town/image/p1.jpg", "/town/image/p1.jpg,p1.jpg"])
def test_a_name_is_taken_before_a_servers_path_in_either_order(file, captions_of, row):
    assert captions_of(file(f"one,two,caption\n{row},{FERRY}\n")) == {"p1.jpg": (FERRY,)}


def test_exiftools_paths_tell_namesakes_apart(file, captions_of):
    text = f"FileName,SourceFile,Description\n1.jpg,a/1.jpg,{FERRY}\n1.jpg,b/1.jpg,{MILL}\n"
    assert captions_of(file(text)) == {"a/1.jpg": (FERRY,), "b/1.jpg": (MILL,)}

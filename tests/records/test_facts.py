"""Facts come only when they are asked for, and as they are written."""

from pathlib import Path

import numpy as np
import pytest

import dgcn_jax
from dgcn_jax import Captioner, DgcnError, Facts, Regions
from dgcn_jax.captioning.job import CaptionJob, Request
from dgcn_jax.captioning.template import DEFAULT, Template
from dgcn_jax.cli import caption as command
from tests.exiftool import FACES, needs_exiftool, write_tags
from tests.records.archive import Model, caption, captions, edit_row, put
from tests.tiny import tsv_row

ALL = Facts("Launch", "Bergen", ["Okafor, Jane"], ["sea"], "1987-06-02")
PLACE = Facts(place="Bergen")


@pytest.fixture(autouse=True)
def photos(archive):
    put({"photos/a.jpg": "a", "photos/b.jpg": "b"})


@pytest.mark.parametrize(
    ("template", "text", "facts", "wanted"),
    [
        (DEFAULT, "A dog.", ALL, "A dog. Okafor, Jane, Bergen, 1987."),
        (DEFAULT, "A dog.", PLACE, "A dog. Bergen."),
        (DEFAULT, "A dog.", Facts(people="2", date="about 1950"), "A dog. 2, about 1950."),
        (DEFAULT, "A baby elephant.", Facts(people="unknown"), "A baby elephant. unknown."),
        (DEFAULT, "A dog.", Facts(people="Jo Lee and Tom Jr."), "A dog. Jo Lee and Tom Jr."),
        (DEFAULT, "A dog.", Facts(date="2 June 1987"), "A dog. 1987."),
        (DEFAULT, "A dog.", Facts(date="1950-1955"), "A dog. 1950-1955."),
        (DEFAULT, "A dog.", Facts(), "A dog."),
        (DEFAULT, "a dog", Facts(), "a dog"),
        (DEFAULT, "a dog", PLACE, "a dog. Bergen."),
        ("ohwx woman, {caption}", "A {dog}.", ALL, "ohwx woman, A {dog}."),
        ("ohwx, {people}, {caption}", "A dog.", PLACE, "ohwx, A dog."),
        ("{caption}, {place}, film grain", "A dog.", Facts(), "A dog, film grain"),
        ("{caption} ({place}) {{x}}", "A dog.", PLACE, "A dog. (Bergen) {x}"),
        ("{caption} ({place})", "A dog.", Facts(), "A dog."),
        ("{caption} in {Place}.", "A dog.", PLACE, "A dog in Bergen."),
        ("{caption} Photo of {people}. At: {place}", "A dog.", PLACE, "A dog. At: Bergen"),
        ("{title}: {caption}", "A dog.", PLACE, "A dog."),
        ("{people}, {place}. {caption}", "A dog.", Facts(people="Jo"), "Jo. A dog."),
    ],
)
def test_a_template_leaves_out_what_a_photo_lacks(template, text, facts, wanted):
    assert Template(template).fill(text, facts) == wanted


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{caption} {plaec}", r"has \{plaec\}. The fields are \{caption\}, .*\{year\}"),
        ("{caption.__class__}", "The fields are"),
        ("{caption} {", "lone brace"),
        ("{place}", r"needs \{caption\}"),
    ],
)
def test_a_wrong_template_is_refused(template, message):
    with pytest.raises(DgcnError, match=message):
        caption(template=template)
    with pytest.raises(DgcnError, match=message):
        Captioner.load(template=template)


@needs_exiftool
@pytest.mark.parametrize("reads_facts", [True, False])
def test_no_fact_is_taken_from_metadata_unless_asked_for(reads_facts):
    write_tags(FACES, "-XMP:Location=14 Elm Road", "photos/a.jpg")
    model = Model(reads_facts=reads_facts)
    caption(model=model, output="c.csv", xmp=True)
    assert captions("c.csv")["a"] == Captioner(model, None).caption("photos/a.jpg") == "one a"
    caption(model=model, output="c.csv", facts="photos")
    asked = Captioner(model, None).caption(
        "photos/a.jpg", facts=dgcn_jax.read_facts("photos/a.jpg")
    )
    wanted = "one a 14 Elm Road Jane Okafor" if reads_facts else "one a. Jane Okafor, 14 Elm Road."
    assert captions("c.csv") == {"a": wanted, "b": "one b"} and asked == wanted


def test_a_column_is_a_fact_only_if_a_template_names_it():
    put({"facts.csv": "image,name,State,place\na.jpg,Summer picnic,damaged,Oslo\n"})
    caption(output="c.csv", facts="facts.csv")
    assert captions("c.csv")["a"] == "one a. Oslo."
    caption(output="c.csv", facts="facts.csv", template="{name}: {caption} ({state})")
    assert captions("c.csv") == {"a": "Summer picnic: one a (damaged)", "b": "one b"}
    with pytest.raises(DgcnError, match=r"\{name\}, \{state\}"):
        caption(facts="facts.csv", template="{caption} {box}")


@pytest.mark.parametrize("folder", ["1988", "1988/scans"])
def test_a_namesake_in_another_folder_gets_no_facts(folder):
    put({f"all/{folder}/IMG_1.jpg": "a", f"all/{folder}/IMG_2.jpg": "b"})
    put({"facts.csv": f"image,people\n{folder.replace('88', '87')}/IMG_1.jpg,Jane\n"})
    caption(f"all/{folder}", output="c.csv", facts="facts.csv")
    assert captions("c.csv") == {"IMG_1": "one a", "IMG_2": "one b"}


def test_facts_that_were_added_to_a_result_file_stay_with_their_photo():
    put({"day2/a.jpg": "other", "day2/c.jpg": "c"})
    for folder in ("photos", "day2"):
        caption(folder, output="c.csv")
    edit_row("c.csv", "a.jpg", people="Jane")
    for folder in ("day2", "photos"):
        caption(folder, output="c.csv", facts="c.csv")
    assert captions("c.csv").items() >= {"a": "one a. Jane.", "day2/a": "one other"}.items()


@pytest.mark.parametrize("reads_facts", [True, False])
def test_only_a_fact_that_is_used_makes_a_draft_stale(reads_facts):
    def run(people, title):
        put({"facts.csv": f"image,people,title\na.jpg,{people},{title}\n"})
        return len(caption(model=Model(reads_facts=reads_facts), output="c.csv", facts="facts.csv"))

    assert [run("Jane", "x"), run("Jane", "x"), run("Joan", "x")] == [2, 0, 1]
    assert run("Joan", "y") == reads_facts


def test_features_get_their_facts_by_id():
    Path("f.tsv").write_text(tsv_row(7, np.ones((1, 4)), np.array([[0, 0, 5, 5]])))
    Path("facts.csv").write_text("image_id,place\n7,Oslo\n")
    request = Request(features=[Path("f.tsv")], output=Path("c.csv"), facts=Path("facts.csv"))
    CaptionJob(model := Model(reads_facts=True), request).run()
    assert model.seen == ["Oslo"]


def test_python_takes_facts_and_a_template():
    captioner, paths = Captioner(Model(reads_facts=True), None), ["photos/a.jpg", "photos/b.jpg"]
    jane = Facts(people="Jane")
    assert captioner.caption_all(paths, facts=[jane, None]) == ["one a Jane", "one b"]
    regions = Regions(np.ones((1, 4)), facts=jane)
    assert [captioner.caption(regions, facts=x) for x in (None, Facts())] == ["one Jane", "one"]
    for wrong in ([jane], [None] * 3, jane, "facts.csv"):
        with pytest.raises(DgcnError, match="facts"):
            captioner.caption_all(paths, facts=wrong)
    best = Captioner(Model(), None, "ohwx, {caption}").best(paths[0], 2)
    assert [one.text for one in best] == ["ohwx, one a", "ohwx, +other"]


def test_the_command(dgcn, monkeypatch):
    monkeypatch.setattr(command, "load_captioner", lambda _: Model())
    Path("facts.csv").write_bytes("Photo;People\r\na.jpg;Åsa\r\n".encode("cp1252"))
    words = "caption", "photos", "--facts", "facts.csv"
    assert "--encoding cp1252" in dgcn(*words, fails=True).err
    assert dgcn(*words, "--encoding=cp1252").out == "a.jpg\tone a. Åsa.\nb.jpg\tone b\n"
    assert (
        "overwrite the input" in dgcn(*words, "--output=facts.csv", "--overwrite", fails=True).err
    )
    assert "no photos for --xmp" in dgcn("caption", "--features=f", "--xmp", fails=True).err

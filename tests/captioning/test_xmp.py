"""`dgcn caption` with known facts, and with XMP sidecars that other programs share."""

import dataclasses
import logging
import os
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from dgcn_jax import Caption, Captioner, Description, DgcnError
from dgcn_jax.captioning.job import CaptionJob, Request
from dgcn_jax.captioning.loop import PhotoReader
from dgcn_jax.cli import caption
from dgcn_jax.readers.captions.reading import read_captions
from dgcn_jax.readers.metadata import ALT_TEXT, DESCRIPTION, TIFF_DESCRIPTION, WRITER
from dgcn_jax.readers.xmp import Packet
from dgcn_jax.values import Facts, Regions
from tests.exiftool import FACES, exiftool, needs_exiftool, tags, write_tags
from tests.tiny import tsv_row

A, B, TABLE = Path("photos/a.jpg.xmp"), Path("photos/b.jpg.xmp"), Path("out.csv")


@dataclasses.dataclass
class Model:
    """Its caption is its name, the photo's, and the facts."""

    identity: str = "one"
    reads_facts: bool = True
    options: str = ""
    seen: list = dataclasses.field(default_factory=list)

    def extractor(self, weights):
        return None

    def check(self, regions):
        return regions

    def describe(self, images, count=1):
        for key, regions in images:
            words = [self.identity, *regions.labels, *(x for _, x in regions.facts.lines())]
            self.seen.append(" ".join(words))
            yield key, Description.of([Caption(self.seen[-1], 0.5)], count, None, False)


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch, caplog):
    def read(photos):
        return ((key, Regions(np.zeros((1, 1)), labels=(path.stem,))) for key, path in photos)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(PhotoReader, "_extractor", SimpleNamespace(extract=read))
    monkeypatch.setattr(logging.getLogger("dgcn_jax"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("dgcn_jax"), "propagate", False)
    Path("photos").mkdir()
    for name, colour in {"a": "red", "b": "blue"}.items():
        Image.new("RGB", (8, 8), colour).save(f"photos/{name}.jpg")


def run(model="one", reads_facts=True, **flags):
    """Returns the captions that the model wrote."""
    model = Model(model, reads_facts)
    CaptionJob(model, Request([Path("photos")], **{"xmp": True} | flags)).run()
    return model.seen


def edit(path, name, text):
    packet = Packet.read(path) if path.exists() else Packet(b"", path)
    packet.set(name, text, has_languages=name != WRITER)
    path.write_bytes(bytes(packet))


def correct(old, new):
    TABLE.write_text(TABLE.read_text().replace(old, new))


def texts(path):
    return [*Packet.read(path).values(DESCRIPTION), *Packet.read(path).values(ALT_TEXT)]


def read_back():
    images, _ = read_captions([Path("photos")])
    return {image.id: (*image.captions, image.unchecked) for image in images}


def files():
    return {path.name: path.read_bytes() for path in Path("photos").iterdir()}


@needs_exiftool
def test_a_sidecar_keeps_every_other_field_and_photos_stay_as_they_are():
    others = ["-Rating=4", "-Subject=boat", "-Subject=Åland", "-HierarchicalSubject=a|b", FACES]
    write_tags(*others, "-XMP:GPSLatitude=51.5", "-XMP-crs:Exposure2012=0.5", "-Rights=a\nb", A)
    A.chmod(0o640)
    before, originals = tags(A), files()
    text = '<b>"&amp;" é a Jane Okafor boat, Åland'
    assert run('<b>"&amp;" é')[0] == text
    after = tags(A)
    assert after.pop("CaptionWriter").endswith(" (machine-written, unchecked)")
    assert after == before | {"Description": text, "AltTextAccessibility": text}
    assert before["Rating"] == 4 and before["RegionInfo"]["RegionList"][0]["Name"] == "Jane Okafor"
    assert tags(B)["Validate"] == "OK" and tags(B)["AltTextAccessibility"] == '<b>"&amp;" é b'
    assert all(files()[name] == originals[name] for name in ("a.jpg", "b.jpg"))
    assert A.stat().st_mode & 0o777 == 0o640


@needs_exiftool
@pytest.mark.parametrize(
    "tag", ["XMP:Description", "XMP:Description-de", "IPTC:Caption-Abstract", "ImageDescription"]
)
def test_a_persons_text_in_the_photo_is_never_shadowed(tag):
    write_tags(f"-{tag}=Our boat", "photos/a.jpg")
    assert run(overwrite=True) == ["one b"] and not A.exists()


@needs_exiftool
def test_our_text_stays_ours_when_another_tool_copies_it():
    run()
    write_tags("-tagsfromfile", A, "-Description", "photos/a.jpg")
    edit(B, TIFF_DESCRIPTION, "one b")
    assert run("two") == ["two a", "two b"] and run("three") == ["three a", "three b"]
    assert read_back() == {"a.jpg": ("three a", True), "b.jpg": ("three b", True)}
    page = (Path(__file__).parents[2] / "docs/reference/metadata.md").read_text()
    exiftool(*re.search("^exiftool (.*)", page, re.MULTILINE)[1].split())
    B.unlink()
    assert read_back()["b.jpg"] == ("three b", True)


def test_a_rerun_replaces_only_what_is_ours_and_stale():
    edit(A, DESCRIPTION, "OLYMPUS DIGITAL CAMERA")
    assert run() == ["one a", "one b"] and texts(A) == ["one a"] * 2
    before = files()
    assert run() == [] and files() == before
    Image.new("RGB", (8, 8)).save("photos/a.jpg")
    assert run() == ["one a"]
    edit(B, DESCRIPTION, "Our boat")
    assert run("two", overwrite=True) == ["two a"]
    assert texts(B) == ["Our boat"] * 2 and not Packet.read(B).values(WRITER)
    assert read_back() == {"a.jpg": ("two a", True), "b.jpg": ("Our boat", False)}


def test_clearing_the_mark_accepts_a_caption_and_a_writers_name_is_kept():
    edit(B, WRITER, "Ann")
    run()
    edit(A, WRITER, "")
    assert run("two") == ["two b"] and read_back()["a.jpg"] == ("one a", False)
    (writer,) = Packet.read(B).values(WRITER)
    assert writer.startswith("Ann; dgcn-") and writer.count("dgcn-") == 1


def test_a_character_that_xml_lacks_leaves_the_caption_unchecked():
    run("o\x01ne", output=TABLE)
    assert read_back()["a.jpg"] == ("o ne a", True)


@pytest.mark.parametrize(
    ("there", "written"),
    [
        ([], ["a.jpg.xmp"]),
        (["a.xmp"], ["a.xmp"]),
        (["a.XMP", "a.jpg.xmp"], ["a.XMP", "a.jpg.xmp"]),
        (["a.NEF"], ["a.xmp"]),
        (["a.NEF", "a.NEF.xmp"], ["a.NEF.xmp"]),
        (["a.png", "a.xmp"], ["a.jpg.xmp", "a.png.xmp"]),
        (["b.xmp"], ["a.xmp"]),
        (["b.xmp", "b.cr2"], ["a.jpg.xmp"]),
    ],
)
def test_sidecars_have_the_names_that_the_users_tool_reads(there, written):
    for name in there:
        Path("photos", name).touch()
    run()
    assert sorted(name for name, content in files().items() if b">one a<" in content) == written


def test_a_damaged_sidecar_is_left_alone_and_the_others_are_written(caplog):
    A.write_text("<x:xmpmeta>Our boat")
    assert run() == ["one b"] and A.read_text() == "<x:xmpmeta>Our boat"
    assert "Skipped a.jpg: The XMP of photos/a.jpg.xmp is damaged" in caplog.text
    B.unlink()
    B.symlink_to("elsewhere")
    with pytest.raises(DgcnError, match="Nothing could be captioned"):
        run()


def test_a_read_only_sidecar_is_left_alone(monkeypatch, caplog):
    A.touch()
    monkeypatch.setattr(os, "access", lambda path, _: path != A)
    assert run() == ["one b"] and not A.read_bytes() and "read-only" in caplog.text


def test_sidecars_hold_the_tables_text_with_peoples_corrections(caplog):
    run(output=TABLE, xmp=False)
    correct("one a", "'=Our boat")
    assert run(output=TABLE) == []
    assert read_back() == {"a.jpg": ("=Our boat", False), "b.jpg": ("one b", True)}
    assert not Packet.read(A).values(WRITER) and run() == []
    correct("'=Our boat", "Our ship")
    assert run("two", output=TABLE) == ["two b"]
    assert texts(A) + texts(B) == ["Our ship"] * 2 + ["two b"] * 2
    correct("two b", "")
    edit(A, DESCRIPTION, "Her ship")
    run("two", output=TABLE)
    assert texts(A)[0] == "Her ship" and "1 photos have a person's caption" in caplog.text
    assert texts(B) == [] == Packet.read(B).values(WRITER)


def test_a_copied_correction_outlasts_a_table_that_is_begun_anew():
    run(output=TABLE)
    correct("one a", "Our boat")
    run(output=TABLE)
    run("two", output=TABLE, overwrite=True)
    assert read_back() == {"a.jpg": ("Our boat", False), "b.jpg": ("two b", True)}


@pytest.mark.parametrize("to", [{}, {"output": TABLE, "xmp": False}])
def test_a_changed_fact_makes_our_caption_stale(to):
    table = Path("facts.csv")
    table.write_text("image,people\na.jpg,Jane\n")
    edit(B, "dc:title", "Harbour")
    assert run(facts=table, **to) == ["one a Jane", "one b Harbour"]
    assert run(facts=table, **to) == []
    table.write_text("image,people\na.jpg,Joan\n")
    assert run(facts=table, **to) == ["one a Joan"]
    edit(B, "dc:title", "Port")
    assert run(facts=table, **to) == ["one b Port"]
    assert run(facts=False, **to) == ["one a", "one b"]


def test_a_model_that_cannot_use_facts_says_so(caplog):
    for sidecar in (A, B):
        edit(sidecar, "dc:title", "Harbour")
    assert run(reads_facts=False) == ["one a", "one b"]
    assert caplog.text.count("cannot use") == 1
    edit(A, "dc:title", "Port")
    assert run(reads_facts=False) == []
    with pytest.raises(DgcnError, match="cannot use `facts`"):
        run(reads_facts=False, facts=Path("facts.csv"))


def test_features_get_their_facts_by_id():
    Path("f.tsv").write_text(tsv_row(7, np.ones((1, 4)), np.array([[0, 0, 5, 5]])))
    Path("facts.csv").write_text("image_id,place\n7,Oslo\n")
    request = Request(features=[Path("f.tsv")], output=TABLE, facts=Path("facts.csv"))
    CaptionJob(model := Model(), request).run()
    assert model.seen == ["one Oslo"]


def test_python_takes_facts_or_reads_a_photos_own():
    edit(B, "dc:title", "Harbour")
    captioner, paths = Captioner(Model(), None), ["photos/a.jpg", "photos/b.jpg"]
    jane = Facts(people="Jane")
    assert captioner.caption_all(paths, facts=[jane, None]) == ["one a Jane", "one b Harbour"]
    assert captioner.caption(paths[1], facts=Facts()) == "one b"
    regions = Regions(np.ones((1, 4)), facts=jane)
    assert [captioner.caption(regions, facts=x) for x in (None, Facts())] == ["one Jane", "one"]
    for wrong in ([jane], [None] * 3, jane, "facts.csv"):
        with pytest.raises(DgcnError, match="facts"):
            captioner.caption_all(paths, facts=wrong)
    with pytest.raises(DgcnError, match="cannot use `facts`"):
        Captioner(Model(reads_facts=False), None).caption(paths[0], facts=jane)


def test_a_moved_folder_keeps_its_marks():
    run()
    shutil.move("photos", "old")
    shutil.copytree("old", "photos", ignore=shutil.ignore_patterns(".*"))
    assert run() == [] and read_back()["a.jpg"] == ("one a", True)


def test_the_command(dgcn, monkeypatch):
    monkeypatch.setattr(caption, "load_captioner", lambda _: Model())
    Path("facts.csv").write_bytes("Photo;People\r\na.jpg;Åsa\r\n".encode("cp1252"))
    command = "caption", "photos", "--xmp", "--facts", "facts.csv"
    assert "--encoding cp1252" in dgcn(*command, fails=True).err
    assert dgcn(*command, "--encoding=cp1252").out == "" and texts(A)[0] == "one a Åsa"
    assert (
        "overwrite the input" in dgcn(*command, "--output=facts.csv", "--overwrite", fails=True).err
    )
    assert "no photos for --xmp" in dgcn("caption", "--features=f", "--xmp", fails=True).err

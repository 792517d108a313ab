"""`dgcn caption --xmp` and `--embed`, beside other programs and the people who use them."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from PIL import Image, PngImagePlugin

from dgcn_jax import DgcnError
from dgcn_jax.photos import exiftool as our_exiftool
from dgcn_jax.readers.captions.reading import read_captions
from tests.exiftool import FACES, exiftool, needs_exiftool, packet, tags, write_tags
from tests.records import archive
from tests.records.archive import correct, edit_row, picture, put, trained_on

pytestmark = needs_exiftool
PHOTO, TABLE = Path("photos/a.jpg"), "out.csv"
A, B = Path("photos/a.jpg.xmp"), Path("photos/b.jpg.xmp")
TEXT = "The old ferry leaves the pier at dawn."


@pytest.fixture(autouse=True)
def photos(archive):
    put({"photos/a.jpg": "a", "photos/b.jpg": "b"})


def run(model="one", **flags):
    return archive.caption(model=model, **{"xmp": True} | flags)


def texts(path):
    found = tags(path)
    return [found[name] for name in ("Description", "AltTextAccessibility") if found.get(name)]


def read_back():
    images, _ = read_captions([Path("photos")])
    return {image.id: (*image.captions, image.unchecked) for image in images}


def files():
    return {path.name: path.read_bytes() for path in Path("photos").iterdir()}


def copy_in():
    """As people do for Lightroom."""
    copied = "-XMP-dc:Description", "-AltTextAccessibility", "-CaptionWriter"
    write_tags("-ext", "jpg", "-tagsfromfile", "%d%F.xmp", *copied, "photos")


def test_a_sidecar_keeps_every_other_field_and_photos_stay_as_they_are():
    others = ["-Rating=4", "-Subject=boat", "-Subject=Åland", "-HierarchicalSubject=a|b", FACES]
    write_tags(*others, "-XMP:GPSLatitude=51.5", "-XMP:City=14 Elm Road", "-Rights=a\nb", A)
    A.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(A, 1234, 1235)
    before, originals, status = tags(A), files(), A.stat()
    text = '-<b>"&amp;" é\n-execute\n$x @y %d \\n a'
    run(text.removesuffix(" a"))
    after, now = tags(A), A.stat()
    assert after.pop("CaptionWriter").endswith(" (machine-written, unchecked)")
    assert after == before | {"Description": text, "AltTextAccessibility": text}
    assert before["Rating"] == 4 and before["RegionInfo"]["RegionList"][0]["Name"] == "Jane Okafor"
    assert tags(B)["Validate"] == "OK"
    assert all(files()[name] == originals[name] for name in ("a.jpg", "b.jpg"))
    assert (now.st_mode, now.st_uid, now.st_gid) == (status.st_mode, status.st_uid, status.st_gid)


def test_a_new_sidecar_starts_with_what_the_photo_holds():
    unknown = '<o:note xmlns:o="urn:other/">Kept</o:note>'
    picture("a").save(PHOTO, xmp=packet(unknown).encode())
    write_tags(
        *("-XMP:Rating=4", "-XMP:Title=Launch", "-IPTC:ObjectName=Old", "-IPTC:By-line=Åsa"),
        *("-EXIF:Copyright=(c) Åsa", "-IPTC:Keywords=sea", "-IPTC:Keywords=Köln", "-EXIF:Make=Zed"),
        *("-EXIF:DateTimeOriginal=1987:06:02 10:00:00", "-OffsetTimeOriginal=+02:00"),
        *("-EXIF:GPSLatitude=33.5", "-EXIF:GPSLatitudeRef=S", "-EXIF:ImageDescription=   ", PHOTO),
    )
    run()
    wanted = {"Rating": 4, "Title": "Launch", "Creator": ["Åsa"], "Rights": "(c) Åsa"}
    wanted |= {"Subject": ["sea", "Köln"], "Make": "Zed", "Note": "Kept"}
    wanted |= {"DateTimeOriginal": "1987:06:02 10:00:00+02:00", "ImageDescription": "one a"}
    assert tags(A).items() >= wanted.items() and tags(A)["GPSLatitude"].endswith(" S")
    assert run("two") == ["a", "b"] and tags(A)["ImageDescription"] == "two a"


def test_a_sidecar_of_format_3_gets_what_the_photo_holds(caplog):
    write_tags("-XMP:Rights=(c) Åsa", "-IPTC:By-line=Åsa", "photos")
    run(output=TABLE)
    correct(TABLE, "one a", "Our boat")
    run(output=TABLE)
    writer = '<p:CaptionWriter xmlns:p="http://ns.adobe.com/photoshop/1.0/">'
    writer += tags(B)["CaptionWriter"]
    bare = packet(f"{writer}</p:CaptionWriter>", "one b")
    put({A: packet(text="Our boat"), B: bare})
    run(output=TABLE)
    assert all((tags(x)["Rights"], tags(x)["Creator"]) == ("(c) Åsa", ["Åsa"]) for x in (A, B))
    assert read_back() == {"a.jpg": ("Our boat", False), "b.jpg": ("one b", True)}
    put({"photos/b.jpg": "b", B: bare})
    edit_row(TABLE, "b.jpg", caption="")
    run(output=TABLE)
    assert b"one b" not in B.read_bytes() and "Skipped" not in caplog.text


def test_words_that_look_like_a_devices_are_left_and_their_photos_named(caplog):
    theirs = [
        "Maker: Wedgwood. Date: 1790. Jasperware vase.",
        "P1987-0042",
        "2",
        "🌊⛵",
        "Untitled",
    ]
    theirs += ["Created with GIMP from two negatives of the 1953 flood.", "6.jpg", "true", "1.50"]
    put({f"photos/{n}.jpg": "c" for n in range(len(theirs))})
    put({f"photos/{n}.jpg.xmp": packet(text=text) for n, text in enumerate(theirs)})
    before = files()
    assert run(overwrite=True) == ["a", "b"] and files().items() >= before.items()
    assert ", ".join(f"{n}.jpg" for n in range(len(theirs))) in caplog.text


def test_a_persons_words_are_seen_wherever_they_are():
    descriptions = ["XMP:Description", "XMP:Description-de", "IPTC:Caption-Abstract"]
    descriptions += ["ImageDescription", "AltTextAccessibility"]
    comments = ["EXIF:UserComment", "XPComment", "Comment"]
    names = [f"{n}.jpg" for n in range(8)] + ["x.gif"]
    put({f"photos/{name}": "c" for name in [*names, "raw.jpg"]})
    for name, tag in zip(names, [*descriptions, *comments, "XMP:Description"], strict=True):
        write_tags(f"-{tag}={TEXT}", f"photos/{name}")
    xmp, chunks = packet(text=TEXT).encode(), PngImagePlugin.PngInfo()
    chunks.add_text("Raw profile type xmp", f"\nxmp\n{len(xmp):8}\n{xmp.hex()}\n", zip=True)
    picture("c").save("photos/y.png", pnginfo=chunks)
    put({"photos/raw.nrw": "II*", "photos/raw.nrw.xmp": packet(text=TEXT)})
    before = files()
    assert run(overwrite=True) == ["a", "b"] and files().items() >= before.items()
    assert {name for name in files().keys() - before.keys() if "xmp" in name} == {A.name, B.name}
    assert trained_on("photos") == dict.fromkeys([*names[:5], "raw.jpg", "x.gif", "y.png"], TEXT)


def test_what_devices_write_is_not_trained_on_and_is_written_over():
    junk = ["GE DIGITAL CAMERA", "MOULTRIE DIGITAL GAME CAMERA", "_cuva", "hdrpl", "QV-77 Image"]
    junk += ["Lens=2.Frames=12.preset=night.cfg.Build=4.1", "ImageJ=1.54f\nunit=inch\n"]
    junk += ['{"shape": [240, 320, 3]}', "OLYMPUS DIGITAL CAMERA   ", r"DCIM\100GOPRO"]
    for n, text in enumerate([*junk, TEXT]):
        picture("c").save(f"photos/{n}.tif", description=text)
    A.write_text(packet(text="binary comment"))
    picture("b").save("photos/b.jpg", comment="filter: 0; module: photo; hw-remosaic: false;")
    images, skipped = read_captions([Path("photos")])
    assert [image.captions for image in images] == [(TEXT,)] and len(skipped) == len(junk) + 1
    assert len(run()) == len(junk) + 2 and texts(A) == ["one a"] * 2


def test_our_text_stays_ours_when_another_tool_copies_it():
    run()
    write_tags("-tagsfromfile", A, "-Description", PHOTO)
    write_tags("-XMP-tiff:ImageDescription=one b", B)
    assert run("two") == run("three") == ["a", "b"]
    assert read_back() == {"a.jpg": ("three a", True), "b.jpg": ("three b", True)}
    copy_in()
    B.unlink()
    assert read_back()["b.jpg"] == ("three b", True)


@pytest.mark.parametrize("embed", [True, False])
def test_a_correction_inside_the_photo_wins(embed):
    for text in ("", "Our boat", "Our ship"):
        if text:
            write_tags(f"-XMP-dc:Description={text}", PHOTO)
        run(embed=embed)
        if not embed:
            copy_in()
        assert texts(A) == texts(PHOTO) == [text or "one a"] * 2
    assert read_back()["a.jpg"] == ("Our ship", False) and "CaptionWriter" not in tags(A)


@pytest.mark.parametrize("embed", [True, False])
def test_each_correction_of_a_row_arrives_with_no_warning(embed, caplog):
    run(output=TABLE)
    for text in ("=Our boat", "Our ship", "Our ferry"):
        edit_row(TABLE, "a.jpg", caption=text)
        assert run(output=TABLE, embed=embed) == []
        if not embed:
            copy_in()
        assert texts(A) == texts(PHOTO) == [text] * 2
    assert "CaptionWriter" not in tags(PHOTO) and "WARNING" not in caplog.text
    assert b"Our ship" not in b"".join(files().values())


def test_a_persons_text_in_the_photo_outlasts_every_row():
    run(output=TABLE, embed=True)
    write_tags("-XMP-dc:Description=Hers", PHOTO)
    for text in ("Hers", "His", ""):
        edit_row(TABLE, "a.jpg", caption=text)
        run(output=TABLE, embed=True)
        assert texts(A) == texts(PHOTO) == ["Hers"] * 2


def test_a_rerun_replaces_only_what_is_ours_and_stale(monkeypatch):
    assert run() == ["a", "b"]
    before = files()
    with monkeypatch.context() as patch:
        patch.setattr(our_exiftool, "read", None)
        assert run() == [] and files() == before
    put({"photos/a.jpg": "c"})
    assert run() == ["c"]
    write_tags("-XMP-dc:Description=Our boat", B)
    assert run("two", overwrite=True) == ["c"]
    assert texts(B) == ["Our boat"] * 2 and "CaptionWriter" not in tags(B)
    assert read_back() == {"a.jpg": ("two c", True), "b.jpg": ("Our boat", False)}


def test_clearing_the_mark_accepts_a_caption_and_a_writers_name_is_kept():
    write_tags("-CaptionWriter=Ann", B)
    run()
    write_tags("-CaptionWriter=", A)
    assert run("two") == ["b"] and read_back()["a.jpg"] == ("one a", False)
    writer = tags(B)["CaptionWriter"]
    assert writer.startswith("Ann; dgcn-") and writer.count("dgcn-") == 1


def test_a_translation_stays_when_our_text_goes():
    run(output=TABLE)
    write_tags("-XMP-dc:Description-de=Unser Boot", A)
    edit_row(TABLE, "a.jpg", caption="")
    run(output=TABLE)
    assert texts(A) == [] and tags(A)["Description-de"] == "Unser Boot"


def test_a_description_that_was_emptied_stays_empty():
    run()
    write_tags("-XMP-dc:Description=", A)
    put({"photos/c.jpg": "c", "photos/c.jpg.xmp": packet(text="")})
    put({"photos/d.jpg": "d", "photos/d.jpg.xmp": packet(text="")})
    write_tags("-XMP-dc:Description=A wrong text that was taken back.", "photos/c.jpg")
    assert run("two") == run("three") == ["b", "d"] and texts(A) == []
    assert read_back().keys() == {"b.jpg", "d.jpg"}


def test_a_parent_folders_run_writes_the_correction_and_nothing_for_a_dropped_row():
    put({"all/1987/a.jpg": "a", "all/1987/b.jpg": "b"})
    archive.caption("all/1987", output=TABLE)
    correct(TABLE, "one a", "Our boat")
    correct(TABLE, "one b", "")
    assert archive.caption("all", output=TABLE, xmp=True) == archive.caption("all", xmp=True) == []
    assert texts("all/1987/a.jpg.xmp") == ["Our boat"] * 2
    assert not Path("all/1987/b.jpg.xmp").exists() and len(archive.rows(TABLE)) == 2


def test_a_character_that_xml_lacks_leaves_the_caption_unchecked():
    run("o\x01ne", output=TABLE)
    assert read_back()["a.jpg"] == ("o ne a", True)


def test_a_long_caption_has_short_alt_text_and_is_whole_beside_it():
    long = f"{TEXT} " * 8 + "End"
    run(long)
    assert texts(A) == [f"{long} a", " ".join([TEXT] * 6)]
    assert tags(A)["ExtDescrAccessibility"] == f"{long} a"
    write_tags(f"-XMP-dc:Description={texts(B)[1]}", B)  # A person prefers the short one.
    assert run("two") == ["a"] and "ExtDescrAccessibility" not in tags(A)
    assert texts(B) == [" ".join([TEXT] * 6)] * 2


@pytest.mark.parametrize(
    ("there", "written"),
    [
        ([], ["a.jpg.xmp"]),
        (["a.xmp"], ["a.xmp"]),
        (["a.XMP", "a.jpg.xmp"], ["a.XMP", "a.jpg.xmp"]),
        (["a.NEF"], ["a.xmp"]),
        (["a.NEF", "a.NEF.xmp"], ["a.NEF.xmp"]),
        (["a.png", "a.xmp"], ["a.jpg.xmp"]),
        (["a.MOV", "a.xmp"], ["a.jpg.xmp"]),
        (["clip.mp4", "clip.mp4.xmp"], ["a.jpg.xmp"]),
        (["b.xmp"], ["a.xmp"]),
        (["b.xmp", "b.cr2"], ["a.jpg.xmp"]),
    ],
)
def test_sidecars_have_the_names_that_the_users_tool_reads(there, written):
    for name in there:
        Path("photos", name).touch()
    run()
    assert sorted(name for name, content in files().items() if b">one a<" in content) == written


def test_any_name_is_only_a_name():
    names = ["-ver.jpg", "two\nlines.jpg", "#%d $x.jpg", " é.jpg", os.fsdecode(b"\xff.jpg")]
    put({f"photos/{name}": "c" for name in [*names, "n" * 245 + ".jpg"]})
    run(embed=True)
    # All but one photo, whose original would need too long a name.
    assert sum(b">one c<" in content for content in files().values()) == 11
    assert run(embed=True) == []


def test_what_cannot_be_written_is_named_and_the_rest_is_done(caplog, monkeypatch):
    put({f"photos/{'n' * 250}.jpg": "c", "photos/locked/d.jpg": "d", "photos/z.jpg": "z"})
    A.write_text("<x:xmpmeta>Our boat")
    B.touch()
    real = Path.open

    def refusing(path, mode="r", *more, **others):
        if "locked" in path.parts and mode[0] != "r":
            raise PermissionError(13, "Permission denied", str(path))
        return real(path, mode, *more, **others)

    monkeypatch.setattr(Path, "open", refusing)
    monkeypatch.setattr(os, "access", lambda path, _: path != B.resolve())
    run()
    assert A.read_text() == "<x:xmpmeta>Our boat" and not B.read_bytes()
    assert "Skipped a.jpg: The XMP of" in caplog.text and "read-only" in caplog.text
    assert "Skipped locked/d.jpg" in caplog.text and "Skipped nnn" in caplog.text
    assert texts("photos/z.jpg.xmp") == ["one z"] * 2


def test_two_runs_on_one_folder_both_finish(caplog):
    put({f"photos/{n}.jpg": "c" for n in range(10)})
    with ThreadPoolExecutor() as pool:
        list(pool.map(run, ["one", "two"]))
    assert len(read_back()) == 12 and all(unchecked for _, unchecked in read_back().values())
    assert "Skipped" not in caplog.text


def test_a_copied_correction_outlasts_overwrite_and_an_edited_one_is_named(caplog):
    run(output=TABLE)
    correct(TABLE, "one", "Our")
    run(output=TABLE)
    write_tags("-XMP-dc:Description=Her b", B)
    caplog.clear()
    run(output=TABLE)
    assert "in metadata, for 1: b.jpg." in caplog.text
    run("two", output=TABLE, overwrite=True)
    assert read_back() == {"a.jpg": ("Our a", False), "b.jpg": ("Her b", False)}


def test_a_moved_folder_keeps_its_marks():
    run()
    shutil.move("photos", "old")
    shutil.copytree("old", "photos", ignore=shutil.ignore_patterns(".*"))
    assert run() == [] and read_back()["a.jpg"] == ("one a", True)


def test_embedding_keeps_the_original_and_the_pixels(caplog):
    kinds = ("png", "tif", "webp", "heic", "gif")
    archive.subject_of(PHOTO)
    put({f"photos/{kind}.{kind}": "c" for kind in (*kinds, "bmp")})
    write_tags("-ImageDescription=SONY DSC", "-Artist=Ann", PHOTO)
    before = files()
    run(xmp=False, embed=True)
    assert run("two", xmp=False, embed=True) and "Skipped bmp.bmp" in caplog.text
    for name in ("a.jpg", *(f"{kind}.{kind}" for kind in kinds)):
        photo, original = Path("photos", name), Path("photos", f"{name}_original")
        assert original.read_bytes() == before[name] and texts(photo)[0].startswith("two ")
        assert Image.open(photo).tobytes() == Image.open(original).tobytes()
    assert exiftool("-s3", "-Artist", "-ImageDescription", PHOTO) == "Ann\n"
    assert len(files()) == 2 * len(before) and files()["bmp.bmp"] == before["bmp.bmp"]


def test_embedding_takes_a_sidecars_correction_and_replaces_no_backup():
    put({"photos/a.jpg_original": "An older backup"})
    run()
    write_tags("-XMP-dc:Description=Our boat", A)
    original = PHOTO.read_bytes()
    assert run(xmp=False, embed=True) == [] and texts(PHOTO) == ["Our boat"] * 2
    assert (
        files()["a.jpg_original"] == b"An older backup" and files()["a.jpg_original2"] == original
    )


def test_without_exiftool_only_what_needs_it_stops(dgcn, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert archive.caption(output=TABLE, sidecars=True) == ["a", "b"]
    for flag in ("--xmp", "--embed", "--facts=photos"):
        said = dgcn("caption", "photos", "--model=none", flag, fails=True).err
        assert "apt install libimage-exiftool-perl" in said
    with pytest.raises(DgcnError, match="needs ExifTool"):
        trained_on("photos", records=("xmp",))


def test_exiftool_ends_when_we_are_killed():
    program = "import dgcn_jax.photos.exiftool as e; e.read(b'x', []); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        process.stdout.readline()
        children = psutil.Process(process.pid).children(recursive=True)
        folder = Path(children[0].cwd())
        process.kill()
    deadline = time.monotonic() + 30
    while folder.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not folder.exists()

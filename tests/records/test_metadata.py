"""What is read from photos' metadata, and from the folders that they lie in."""

import io
import struct
from pathlib import Path

import pytest
from PIL import PngImagePlugin

import dgcn_jax
from dgcn_jax import DgcnError, Facts
from dgcn_jax.photos.decoding import open_photo
from dgcn_jax.photos.metadata import MAX_SIDECAR_BYTES
from dgcn_jax.readers.captions.reading import read_captions
from tests.exiftool import FACES, needs_exiftool, packet, write_tags
from tests.records.archive import caption, picture, put, subject_of, trained_on

pytestmark = needs_exiftool


def test_facts_and_descriptions_are_read_from_each_format_and_gps_is_not():
    put({"p/jpg.jpg": "a"})
    subject_of(Path("p/jpg.jpg"))
    put(files := {f"p/{x}.{x}": "a" for x in ("jpg", "png", "tif", "webp", "heic", "avif")})
    place = "-XMP:Location=Pier 4", "-XMP:City=Köln", "-XMP:Country=Germany"
    words = "-Subject=boat", "-Subject=Jane Okafor", "-Title=Launch", "-Description=She rows."
    others = "-GPSLatitude=51.5", "-XMP:GPSLongitude=7.25", "-DateTimeOriginal=1987:06:02 10:00:00"
    write_tags(*place, *words, FACES, *others, *files)
    wanted = Facts("Launch", "Pier 4, Köln, Germany", "Jane Okafor", "boat", "1987-06-02")
    assert [dgcn_jax.read_facts(path) for path in files] == [wanted] * 6
    assert list(trained_on("p").values()) == ["She rows."] * 6


def test_a_sidecar_comes_first_and_older_iptc_fills_in():
    put({"a.jpg": "a"})
    write_tags("-ObjectName=Old", "-IPTC:City=Köln", "-Keywords=é", "-Keywords=b", "a.jpg")
    write_tags("-Title=New", "-PersonInImage=Okafor, Jane", "a.xmp")
    assert dgcn_jax.read_facts("a.jpg") == Facts("New", "Köln", "Okafor, Jane", ["é", "b"])


def test_darktables_notes_are_no_keywords():
    put({"a.jpg": "a"})
    write_tags("-Subject=format", "-Subject=sea", "-HierarchicalSubject=darktable|format", "a.xmp")
    assert dgcn_jax.read_facts("a.jpg") == Facts(keywords="sea")


@pytest.mark.parametrize(
    ("charset", "encoding", "text"),
    [
        ("Latin", "utf-8-sig", "Fähre vor der Brücke."),
        ("UTF8", "cp1251", "Fähre vor der Brücke."),
        ("MacRoman", "mac_roman", "Fähre vor der Brücke."),
        ("Cyrillic", "cp1251", "Паром у причала."),
    ],
)
def test_the_encoding_applies_to_iptc_that_names_none(charset, encoding, text):
    put({"p/a.jpg": "a"})
    write_tags("-charset", f"iptc={charset}", f"-Caption-Abstract={text}", "p/a.jpg")
    assert trained_on("p", encoding=encoding) == {"a.jpg": text}


def test_a_pngs_own_description():
    (text := PngImagePlugin.PngInfo()).add_text("Description", "A chart.")
    picture("a").save("a.png", pnginfo=text)
    assert trained_on(".") == {"a.png": "A chart."}


@pytest.mark.parametrize(
    ("encoding", "start"),
    [
        ("utf-8-sig", ""),
        ("utf-8", '<?xpacket begin="\x1a" id="x"?>'),
        ("utf-16", '<?xpacket begin="" id="x"?>'),
    ],
)
def test_a_sidecar_is_read_in_any_form(encoding, start):
    put({"p/a.jpg": "a"})
    end = '<?xpacket end="w"?>' * bool(start)
    Path("p/a.xmp").write_bytes(f"{start}{packet(text='Båt')}{end}\r\n".encode(encoding))
    assert trained_on("p") == {"a.jpg": "Båt"}


def test_no_entity_is_fetched_and_huge_files_are_refused():
    put({"p/a.jpg": "a", "secret.txt": "A secret"})
    entity = f'<!DOCTYPE r [<!ENTITY e SYSTEM "{Path("secret.txt").absolute().as_uri()}">]>'
    put({"p/a.xmp": f'<?xml version="1.0"?>{entity}{packet("<dc:title>&e;</dc:title>")}'})
    try:
        assert "secret" not in dgcn_jax.read_facts("p/a.jpg").title
    except DgcnError as error:
        assert "damaged" in str(error)
    for content in (packet(text="x" * MAX_SIDECAR_BYTES), "<html/>", "A note", packet(text="Båt")):
        Path("p/a.xmp").write_text(content, "utf-16" if "Båt" in content else "utf-8")
        with pytest.raises(DgcnError, match="The XMP of .*a.xmp is"):
            dgcn_jax.read_facts("p/a.jpg")


def test_a_huge_fact_meets_a_limit(caplog):
    put({"photos/a.jpg": "a", "photos/b.jpg": "b"})
    city = f'<p:City xmlns:p="http://ns.adobe.com/photoshop/1.0/">{"x" * 180_000}</p:City>'
    put({"photos/a.xmp": packet(city)})
    assert caption(facts="photos", output="c.csv") == ["b"] and "limit is 10,000" in caplog.text


def test_a_folder_of_photos_gives_their_descriptions():
    put({f"p/{name}.jpg": name for name in "abcd"} | {"p/README.txt": "Photos of 2019"})
    with pytest.raises(DgcnError, match="none of them has a description"):
        trained_on("p")
    put({"p/a.jpg.xmp": packet(text="A dog.\nIt is wet."), "p/c.jpg.xmp": "<x:xmpmeta>"})
    (image,), (skipped,) = read_captions([Path("p")])
    assert (image.id, image.captions) == ("a.jpg", ("A dog. It is wet.",))
    assert (skipped.item, skipped.reason) == ("c.jpg", "unreadable metadata")
    put({"p/d.txt": "A cat."})
    assert trained_on("p")["d.jpg"] == "A cat."
    assert trained_on("p", records=("xmp",)).keys() == {"a.jpg"}


def test_a_nass_recycle_bin_and_snapshots_are_passed_over():
    others = ["#recycle", "@Recycle", "#snapshot/day1", "@Recently-Snapshot", "trip/@eaDir"]
    put({f"photos/{folder}/a.jpg": "b" for folder in others} | {"photos/trip/a.jpg": "a"})
    assert caption(xmp=True) == ["a"] and len(list(Path().rglob("*.xmp"))) == 1


def raw_file(preview, orientation):
    """A TIFF with a JPEG in it, as Sony's are."""
    preview.save(jpeg := io.BytesIO(), "JPEG")
    start = 8 + 2 + 4 * 12 + 4
    entries = [(271, 2, 5, start), (274, 3, 1, orientation)]
    entries += [(513, 4, 1, start + 6), (514, 4, 1, jpeg.tell())]
    table = b"".join(struct.pack("<HHII", *entry) for entry in entries)
    return b"II*\0" + struct.pack("<IH", 8, 4) + table + b"\0\0\0\0SONY\0\0" + jpeg.getvalue()


def test_a_raw_file_is_captioned_from_its_preview_and_what_cannot_be_is_named(caplog):
    put({"photos/a.jpg": "a"})
    Path("photos/sea.ARW").write_bytes(raw := raw_file(picture("sea").rotate(90), 6))
    others = [f"{kind}.{kind}" for kind in ("nef", "srw", "crw", "iiq", "3fr", "svg", "pdf")]
    for name in others:
        Path("photos", name).write_bytes(b"II*\0")
    assert caption(embed=True) == ["a", "sea"] and open_photo(Path("photos/sea.ARW")).width == 48
    assert all(f"Skipped {name}" in caplog.text for name in others) and "7 in all" in caplog.text
    assert b">one sea<" in Path("photos/sea.xmp").read_bytes()
    assert Path("photos/sea.ARW").read_bytes() == raw

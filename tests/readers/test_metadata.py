import time

import pytest
from PIL import Image, PngImagePlugin

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.reading import CaptionOptions, read_captions
from dgcn_jax.readers.metadata import DESCRIPTION, read_metadata
from dgcn_jax.readers.xmp import MAX_BYTES, Packet
from dgcn_jax.values import Facts
from tests.exiftool import FACES, needs_exiftool, write_tags

RDF = (
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:x="urn:x" '
    'xmlns:d="http://purl.org/dc/elements/1.1/" xmlns:p="http://ns.adobe.com/photoshop/1.0/" '
    'xmlns:lr="http://ns.adobe.com/lightroom/1.0/">{}</rdf:RDF>'
)


def described(text):
    return RDF.format(f"<rdf:Description><d:description>{text}</d:description></rdf:Description>")


@pytest.fixture
def photo(tmp_path):
    def save(name="a.jpg"):
        Image.new("RGB", (16, 16)).save(tmp_path / name)
        return tmp_path / name

    return save


@needs_exiftool
def test_facts_and_descriptions_are_read_from_each_format_and_gps_is_not(photo, tmp_path):
    paths = [photo(f"{kind}.{kind}") for kind in ("jpg", "png", "tif", "webp", "heic", "avif")]
    place = "-XMP:Location=Pier 4", "-XMP:City=Köln", "-XMP:Country=Germany"
    words = "-Subject=boat", "-Subject=Jane Okafor", "-Title=Launch", "-Description=She rows."
    write_tags(*place, *words, FACES, "-GPSLatitude=51.5", "-XMP:GPSLongitude=7.25", *paths)
    for path in paths:
        found = read_metadata(path)
        assert found.facts == Facts("Launch", "Pier 4, Köln, Germany", "Jane Okafor", "boat"), path
        assert found.checked == ["She rows."]


@needs_exiftool
def test_a_sidecar_comes_first_and_older_iptc_fills_in(photo):
    path = photo()
    write_tags(
        "-IPTC:ObjectName=Old", "-IPTC:City=Köln", "-IPTC:Keywords=é", "-IPTC:Keywords=b", path
    )
    write_tags("-Title=New", "-PersonInImage=Okafor, Jane", path.with_suffix(".xmp"))
    assert read_metadata(path).facts == Facts("New", "Köln", "Okafor, Jane", ["é", "b"])


def test_a_pngs_own_description(tmp_path):
    (text := PngImagePlugin.PngInfo()).add_text("Description", "A chart.")
    Image.new("L", (1, 1)).save(tmp_path / "a.png", pnginfo=text)
    assert read_metadata(tmp_path / "a.png").checked == ["A chart."]


def test_properties_are_known_by_namespace_in_any_form_and_only_at_the_top(photo, file):
    languages = '<rdf:li xml:lang="de">Boot</rdf:li><rdf:li xml:lang="x-default">Boat</rdf:li>'
    body = (
        '<rdf:Description p:City="Oslo"><x:look d:description="A preset"/></rdf:Description>'
        f"<rdf:Description><d:title><rdf:Alt>{languages}</rdf:Alt></d:title>"
        "<d:subject><rdf:Bag><rdf:li>format</rdf:li><rdf:li>sea</rdf:li></rdf:Bag></d:subject>"
        "<lr:hierarchicalSubject>darktable|format|jpg</lr:hierarchicalSubject></rdf:Description>"
    )
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        file(f"{RDF.format(body)}\r\n".encode(encoding), "a.xmp")
        found = read_metadata(photo())
        assert (found.facts, found.captions) == (Facts("Boat", "Oslo", keywords="sea"), [])


def test_setting_a_property_keeps_line_breaks_in_attributes():
    packet = Packet(
        RDF.format('<rdf:Description d:rights="a&#xA;b" d:description=""/>').encode(), ""
    )
    packet.set(DESCRIPTION, "New", has_languages=True)
    again = Packet(bytes(packet), "")
    assert again.values("dc:rights") == ["a\nb"] and bytes(packet).count(b"d:description=") == 0


def test_what_cameras_write_is_no_caption(photo, file):
    path = photo("holiday.jpg")
    junk = ["OLYMPUS DIGITAL CAMERA  ", "KONICA MINOLTA DIGITAL CAMERA", "SONY DSC", "cof", "   "]
    junk += [r"DCIM\100GOPRO\GOPR0001.JPG", "&lt;Digimax S500&gt;", "IMG_1234", "holiday", "x.jpg"]
    real = ["A digital camera", "A DIGITAL CAMERA", "dog", "Samsung phones on a shelf", "犬"]
    for text in junk + real:
        file(described(text), "holiday.xmp")
        assert read_metadata(path).captions == [text] * (text in real)


def test_entities_and_huge_files_are_refused_quickly(photo, file):
    bomb = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    secret = file("secret", "secret.txt").as_uri()
    path, began = photo(), time.process_time()
    for content in (
        f'<!DOCTYPE r [<!ENTITY e0 "ha">{bomb}]>{described("&e12;")}',
        f'<!DOCTYPE r [<!ENTITY e SYSTEM "{secret}">]>{described("&e;")}',
        described("x" * MAX_BYTES),
        described("<a>" * 100_000 + "</a>" * 100_000),
        "<html/>",
    ):
        file(content, "a.xmp")
        with pytest.raises(DgcnError, match="The XMP of .*a.xmp is"):
            read_metadata(path)
    assert time.process_time() - began < 2


def test_a_folder_of_photos_gives_their_descriptions(photo, file, tmp_path):
    for name in "abcd":
        photo(f"{name}.jpg")
    file("Photos of 2019", "README.txt")
    with pytest.raises(DgcnError, match="none of them has a description"):
        read_captions([tmp_path])
    for name, text in {"a": "A dog.\nIt is wet.", "b": "SONY DSC", "c": "<"}.items():
        file(described(text), f"{name}.jpg.xmp")
    (image,), (skipped,) = read_captions([tmp_path])
    assert (image.id, image.captions) == ("a.jpg", ("A dog. It is wet.",))
    assert (skipped.item, skipped.reason) == ("c.jpg", "unreadable metadata")
    file("A cat.", "d.txt")
    assert "d.jpg" in {image.id for image in read_captions([tmp_path])[0]}
    assert read_captions([tmp_path], CaptionOptions(records=("xmp",)))[0] == [image]

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from dgcn_jax.errors import DgcnError
from dgcn_jax.photos.decoding import (
    FULL_SIZE,
    MAX_PIXELS,
    MAX_SIDE,
    UnsupportedPhoto,
    as_shown,
    find_photos,
    is_blank,
    open_photo,
)


def encoded(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def png_claiming(width, height):
    """A one-pixel PNG whose header gives another size."""
    data = encoded(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def test_finds_photos_and_passes_over_system_files(tmp_path):
    photos = ["A.JPG", "b/c/d.png", "b/été 1.Jpeg", "folder.jpg/e.webp", "phone.HEIC"]
    others = [".DS_Store", "._A.JPG", "__MACOSX/b/x.jpg", ".thumbnails/t.png", "Thumbs.db", "a.txt"]
    for name in reversed(photos + others):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert list(find_photos(tmp_path).items()) == [(name, tmp_path / name) for name in photos]


def test_follows_links_but_not_in_circles(tmp_path):
    for name in ("photos", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "elsewhere" / "a.jpg").touch()
    (tmp_path / "photos" / "train").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "back").symlink_to(tmp_path / "photos")
    assert list(find_photos(tmp_path / "photos")) == ["train/a.jpg"]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(DgcnError, match="absent"):
        find_photos(tmp_path / "absent")


@pytest.mark.parametrize(
    ("mode", "stored", "kind", "shown"),
    [
        ("L", 90, "JPEG", (90, 90, 90)),
        ("1", 1, "PNG", (255, 255, 255)),
        ("LA", (0, 0), "PNG", (255, 255, 255)),
        ("RGBA", (200, 0, 0, 128), "PNG", (227, 127, 127)),
        ("CMYK", (0, 255, 255, 0), "JPEG", (255, 0, 0)),
        ("P", (10, 200, 30), "GIF", (10, 200, 30)),
        ("I;16", 90 * 257, "PNG", (90, 90, 90)),
        ("I;16B", 90 * 257, "TIFF", (90, 90, 90)),
        ("I", 90 * 257, "PPM", (90, 90, 90)),
        ("F", 0.4, "TIFF", (102, 102, 102)),
        ("RGB", (10, 200, 30), "BMP", (10, 200, 30)),
        ("RGB", (10, 200, 30), "WEBP", (10, 200, 30)),
        ("RGB", (10, 200, 30), "AVIF", (10, 200, 30)),
    ],
)
def test_colours_are_those_a_viewer_shows(tmp_path, mode, stored, kind, shown):
    path = tmp_path / "any name é.jpg"
    Image.new(mode, (16, 8), stored).save(path, kind)
    photo = open_photo(path)
    assert (photo.mode, photo.size) == ("RGB", (16, 8))
    np.testing.assert_allclose(photo.getpixel((3, 3)), shown, atol=2)


def test_a_transparent_palette_entry_is_white(tmp_path):
    Image.new("P", (4, 4), (10, 200, 30)).save(tmp_path / "a.png", transparency=0)
    assert open_photo(tmp_path / "a.png").getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(tmp_path, picture, kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture(30, 20).save(tmp_path / "a", kind, exif=exif)
    photo = open_photo(tmp_path / "a")
    assert photo.size == ((20, 30) if orientation > 4 else (30, 20))
    with Image.open(tmp_path / "a") as stored:
        np.testing.assert_array_equal(photo, ImageOps.exif_transpose(stored))
    np.testing.assert_array_equal(as_shown(photo, "a"), photo)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_damaged_exif_does_not_lose_the_photo(tmp_path, picture, kind):
    picture(30, 20).save(tmp_path / "a", kind, exif=b"Exif\0\0not a TIFF header")
    assert open_photo(tmp_path / "a").size == (30, 20)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "HEIF"])
def test_a_truncated_photo_is_refused(tmp_path, picture, kind):
    data = encoded(picture(200, 200), kind)
    (tmp_path / "cut").write_bytes(data[: len(data) // 2])
    with pytest.raises(DgcnError, match="Cannot read the photo .*cut"):
        open_photo(tmp_path / "cut")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (b"<html>Not found</html>", "unsupported"),
        (png_claiming(16_000, MAX_PIXELS // 16_000 + 1), f"more than {MAX_PIXELS:,} pixels"),
        (png_claiming(16_320, 12_240), "truncated"),  # A phone's 200 megapixels are not too many.
        (png_claiming(1, MAX_SIDE + 1), f"{MAX_SIDE:,} pixels"),
    ],
    ids=["missing", "empty", "text", "huge", "large", "long"],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "bad.png").write_bytes(content)
    with pytest.raises(DgcnError, match=f"bad.png: .*{cause}"):
        open_photo(tmp_path / "bad.png")


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_phones_heic_is_upright(tmp_path, orientation):
    stored, exif = Image.new("RGB", (64, 32), "blue"), Image.Exif()
    stored.paste("red", (0, 0, 32, 32))
    exif[0x0112] = orientation
    stored.save(tmp_path / "a.HEIC", exif=exif.tobytes())
    photo = open_photo(tmp_path / "a.HEIC")
    assert photo.size == ((64, 32) if orientation == 1 else (32, 64))
    np.testing.assert_allclose(photo.getpixel((24, 8)), (255, 0, 0), atol=8)


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "CMYK"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_turned_tiff_in_one_strip_is_upright(tmp_path, picture, mode, orientation):
    stored, exif = picture(30, 20).convert(mode), Image.Exif()
    exif[0x0112] = orientation
    stored.save(tmp_path / "a.tif", exif=exif)
    stored.info["exif"] = exif.tobytes()
    upright = ImageOps.exif_transpose(stored).convert("RGB")
    np.testing.assert_array_equal(open_photo(tmp_path / "a.tif"), upright)


@pytest.mark.parametrize(
    ("dtype", "black", "white", "kind"),
    [
        ("u2", 0, 1023, "PNG"),
        ("u2", 0, 4095, "PNG"),
        ("u2", 7000, 7600, "TIFF"),
        ("f4", 0, 255, "TIFF"),
        ("f4", -1, 1.02, "TIFF"),
        ("i4", 0, 255, "TIFF"),
        ("i4", -(2**30), 2**30, "TIFF"),
    ],
)
def test_deep_greys_show_the_picture_on_any_scale(tmp_path, dtype, black, white, kind):
    ramp = np.linspace(0, 1, 256).reshape(16, 16)
    Image.fromarray((black + ramp * (white - black)).astype(dtype)).save(tmp_path / "a", kind)
    np.testing.assert_allclose(open_photo(tmp_path / "a").convert("L"), ramp * 255, atol=2)


@pytest.mark.parametrize(("white", "error"), [(4095, 17), (65535, 1)])
def test_deep_colour_shows_the_picture(tmp_path, white, error):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    ramp = np.linspace(0, 1, 300).reshape(1, 100, 3)
    header = b"IHDR" + struct.pack(">IIBBBBB", 100, 1, 16, 2, 0, 0, 0)
    row = b"IDAT" + zlib.compress(b"\0" + (ramp * white).astype(">u2").tobytes())
    (tmp_path / "a").write_bytes(
        b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, row, b"IEND")))
    )
    np.testing.assert_allclose(open_photo(tmp_path / "a"), ramp * 255, atol=error)


def srgb_profile():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.mark.parametrize(("mode", "kind"), [("RGB", "JPEG"), ("RGBA", "PNG"), ("P", "PNG")])
def test_a_colour_profile_is_applied_once(tmp_path, mode, kind):
    swapped = srgb_profile().replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ")
    swapped = swapped.replace(b"?XYZ", b"bXYZ").replace("sRGB".encode("utf-16-be"), b"\0x" * 4)
    for profile, shown in ((swapped, (30, 90, 200)), (b"damaged", (200, 90, 30))):
        Image.new(mode, (8, 8), (200, 90, 30)).save(tmp_path / "a", kind, icc_profile=profile)
        photo = as_shown(open_photo(tmp_path / "a"), "a")
        np.testing.assert_allclose(photo.getpixel((3, 3)), shown, atol=3)


def test_a_png_with_a_large_profile_and_text_is_read(tmp_path, picture):
    text = PngImagePlugin.PngInfo()
    text.add_text("workflow", "x" * 2**21, zip=True)
    picture(30, 20).save(
        tmp_path / "a.png", pnginfo=text, icc_profile=srgb_profile() + bytes(2**21)
    )
    np.testing.assert_array_equal(open_photo(tmp_path / "a.png"), picture(30, 20))


def test_other_formats_are_read_or_named_as_unsupported(tmp_path, picture):
    picture(30, 20).save(tmp_path / "a.jp2")
    tiff = encoded(picture(30, 20), "TIFF")
    compression = struct.pack("<HHI", 259, 3, 1)
    unsupported = {
        "b.jxl": b"\xff\x0a" + bytes(40),
        "c.nef": tiff,
        "d.tif": tiff.replace(compression + b"\1\0", compression + struct.pack("<H", 50002)),
        "e.avif": encoded(picture(30, 20), "AVIF").replace(b"av01", b"av02"),
    }
    for name, content in (unsupported | {"a.nef": tiff}).items():
        (tmp_path / name).write_bytes(content)
    assert list(find_photos(tmp_path)) == ["a.jp2", *unsupported]
    np.testing.assert_array_equal(open_photo(tmp_path / "a.jp2"), picture(30, 20))
    for name in unsupported:
        with pytest.raises(UnsupportedPhoto, match=f"{name}: its format.*is unsupported"):
            open_photo(tmp_path / name)


@pytest.mark.parametrize(
    ("size", "decoded"), [((1400, 1023), (1023, 1400)), ((1400, 1024), (512, 700))]
)
def test_only_a_large_jpeg_is_decoded_smaller(tmp_path, picture, size, decoded):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(*size).save(tmp_path / "a.jpg", exif=exif)
    photo = open_photo(tmp_path / "a.jpg", side=224)
    assert (photo.size, photo.info[FULL_SIZE]) == (decoded, size[::-1])


@pytest.mark.parametrize(
    ("inks", "ground"), [(["navy"], 255), (["white"], 0), (["white", "black"], 128)]
)
def test_transparency_lies_on_a_ground_that_shows_all_of_the_content(tmp_path, inks, ground):
    logo = Image.new("RGBA", (60, 40))
    for n, ink in enumerate(inks):
        logo.paste(ink, (5 + 25 * n, 10, 25 + 25 * n, 30))
    logo.save(tmp_path / "logo.png")
    shown = open_photo(tmp_path / "logo.png")
    assert shown.getpixel((0, 0)) == (ground,) * 3 and not is_blank(shown)


def test_a_scanned_empty_page_is_blank_and_one_with_a_small_mark_is_not():
    noise = np.random.default_rng(0).normal(240, 1.5, (2100, 1600, 3))
    page = Image.fromarray(noise.astype(np.uint8))
    assert is_blank(page)
    page.paste("grey", (50, 50, 60, 52))
    assert not is_blank(page)

"""The command, and what its server gives to whom."""

import http.client
import io
import json
import os
import pty
import signal
import subprocess
import sys
from urllib.parse import quote, urlsplit

import pytest
from PIL import Image

from dgcn_jax.review import decisions
from dgcn_jax.review.server import serving
from tests.review.reviewing import make_photos, opened, started, table, write_captions

COMMAND = "review", "out.csv", "--images", "photos"


def ask(address, body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=60)
    connection.request("POST" if body else "GET", "/" + address.split("/", 3)[3], body, headers)
    with connection.getresponse() as reply:
        reply.body = reply.read()
    return reply


def decision(address):
    entry = json.loads(ask(f"{address}entry", '{"id": "a.jpg"}').body)["entry"]
    return json.dumps({"id": "a.jpg", "shown": entry["shown"], "caption": "Rex."})


@pytest.fixture(autouse=True)
def captions(folder):
    write_captions(folder / "out.csv", make_photos(folder / "photos"))


def test_a_kill_loses_no_decision_and_jax_is_not_imported(folder, capfd):
    with started(*COMMAND, python=["-X", "importtime"]) as (process, address):
        for path in ("", "screen?id=a.jpg", "thumbnail?id=a.jpg", "facts?id=a.jpg"):
            assert ask(address + path).status == 200
        assert ask(f"{address}decide", decision(address)).status == 200
        process.send_signal(signal.SIGKILL)
    assert table(folder / "out.csv")[0]["caption"] == "Rex."
    imported = {line.split("|")[-1].strip() for line in capfd.readouterr().err.splitlines()}
    assert "PIL" in imported and "jax" not in imported


def test_a_background_job_stops_too_and_says_what_the_file_has_lost(folder, capfd):
    older, usual = (folder / "out.csv").read_bytes(), signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        with started(*COMMAND) as (process, address):
            assert ask(f"{address}decide", decision(address)).status == 200
            (folder / "out.csv").write_bytes(older)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
    finally:
        signal.signal(signal.SIGINT, usual)
    said = capfd.readouterr().err
    assert "0 corrected, 0 dropped, 3 unchecked" in said and "has lost 1 of your decisions" in said


@pytest.mark.skipif(sys.platform != "linux", reason="Only there does DISPLAY tell")
@pytest.mark.parametrize("display", ["", ":9"])
def test_a_browser_is_opened_only_where_there_is_a_display(folder, display):
    (browser := folder / "browser").write_text("#!/bin/sh\necho BROWSER\n")
    browser.chmod(0o755)
    ours, terminal = pty.openpty()
    own = {"BROWSER": str(browser), "DISPLAY": display, "WAYLAND_DISPLAY": ""}
    command = [sys.executable, "-m", "dgcn_jax", *COMMAND]
    with (
        subprocess.Popen(
            command, stdout=terminal, stderr=terminal, env=os.environ | own
        ) as process,
        open(ours) as screen,  # noqa: PTH123
    ):
        try:
            _, address, then = (screen.readline().strip() for _ in range(3))
        finally:
            process.kill()
            os.close(terminal)
    assert address.startswith("http://127.0.0.1:")
    assert then == "BROWSER" if display else f"ssh -L {urlsplit(address).port}:" in then


def test_only_its_own_page_is_answered(folder):
    before = (folder / "out.csv").read_bytes()
    with serving(opened("out.csv", "photos")) as server:
        address, root = server.address, server.address.replace(f"{server.secret}/", "")
        assert server.socket.getsockname()[0] == "127.0.0.1"
        for path, body in {"": None, "full?id=a.jpg": None, "decide": decision(address)}.items():
            for wrong in (root, f"{root}{server.secret[:-1]}/"):
                refused = ask(wrong + path, body)
                assert refused.status == 403 and server.secret not in str(refused.headers)
            for host in ("other.invalid", "127.0.0.1.invalid"):
                assert ask(address + path, body, Host=host).status == 403
            for origin in ("http://other.invalid", "http://127.0.0.1:1", "null"):
                assert ask(address + path, body, Origin=origin).status == 403
        for body in ("{", "[1]", '{"id": 1}', '{"ids": [1]}', '{"x": ""}', "[" * 10_000):
            assert ask(f"{address}decide", body).status == 400
        assert ask(f"{address}facts", "{}").status == 400
        assert ask(address, Host="localhost:8000", Origin="http://localhost:8000").status == 200
        assert ask(server.ticket).headers["Location"] == urlsplit(address).path
        assert ask(server.ticket).status == 403
    assert (folder / "out.csv").read_bytes() == before


def test_it_serves_the_listed_photos_upright_and_no_other_file(folder):
    photos = make_photos(folder / "more", ["../outside.jpg", ".private.jpg", "x/000042.jpg"])
    (exif := Image.Exif())[0x0112] = 6
    for name in ("turned.tif", "turned.heic", "'80s #1+2.jpg"):
        Image.new("RGB", (2000, 100)).save(photos / name, exif=exif.tobytes())
    for name in ("notes.txt", "text.jpg"):
        (photos / name).write_text("my diary")
    upright = ["turned.tif", "TURNED.HEIC", "'80s #1+2.jpg"]
    refused = ["../outside.jpg", str(folder / "outside.jpg"), "notes.txt", "text.jpg", "turned"]
    names = [*upright, *refused, 42]
    records = [{"image_id": name, "caption": "A dog.", "confidence": 1} for name in names]
    (folder / "out.json").write_text(json.dumps(records))
    with serving(opened("out.json", photos)) as server:

        def photo(name, size="screen"):
            return ask(f"{server.address}{size}?id={quote(name.lstrip(chr(39)))}")

        for name, size in (dict.fromkeys(upright, (100, 2000)) | {"42": (62, 40)}).items():
            picture = Image.open(io.BytesIO(photo(name).body))
            assert (picture.format, picture.size) == ("JPEG", size)
        assert photo("turned.tif", "thumbnail").headers["Full-Size"] == "100 2000"
        for name in refused:
            assert photo(name).status == 422 and b"diary" not in photo(name).body
        assert photo(".private.jpg").status == photo(".private.jpg", "facts").status == 409
        for path in ("server.py", "../server.py", "../a"):
            assert ask(server.address + path).status == 404


@pytest.mark.parametrize("few", [0, decisions.FEW])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("none.csv --images photos", "no file or folder none.csv"),
        ("out.csv", "Give the folder of the photos as --images"),
        ("out.csv --images out.csv", "--images takes the folder"),
        ("out.csv --images texts", "no photos in texts"),
        ("out.csv --images others", "a photo is named 'z.jpg'"),
        ("out.csv --images namesakes", "No caption is of a photo in namesakes"),
        ("texts", "no photos in texts. Give their folder as --images"),
        ("texts --images others", "One is named 'a.txt'"),
        ("photos/a.jpg --images photos", "opens a CSV, TSV or JSON Lines file"),
        ("two.csv --images photos", "one caption in each row"),
        ("vague.csv --images photos", "Name one with --caption-column"),
        ("renamed.csv --images photos", "has a mark of `dgcn caption`"),
        ("cut.jsonl --images photos", "in the line '{cut'"),
        ("out.csv --images photos --facts none.csv", "none.csv does not exist"),
    ],
)
def test_a_mistake_is_named_before_any_address(dgcn, folder, monkeypatch, arguments, cause, few):
    monkeypatch.setattr(decisions, "FEW", few)
    make_photos(folder / "others", ["z.jpg"])
    for name in ("namesakes", "texts"):
        (folder / name).mkdir()
    Image.new("RGB", (60, 40), "red").save("namesakes/a.jpg")
    for name, text in {
        "texts/a.txt": "A dog.",
        "two.csv": "image,caption_1,caption_2\na.jpg,A dog.,Rex.\n",
        "vague.csv": "image,one,other\na.jpg,A dog runs fast.,Rex is wet today.\n",
        "renamed.csv": (folder / "out.csv").read_text().replace("image,", "file,"),
        "cut.jsonl": '{"image": "a.jpg", "caption": "A dog."}\n{cut',
    }.items():
        (folder / name).write_text(text)
    finished = dgcn("review", *arguments.split(), fails=True)
    assert cause in finished.err and not finished.out

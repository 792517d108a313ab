"""The command, and what its server gives to whom."""

import http.client
import io
import json
import signal
from urllib.parse import quote, urlsplit

import pytest
from PIL import Image

from dgcn_jax.review.album import Album
from dgcn_jax.review.caption_file import CaptionFile
from dgcn_jax.review.server import serving
from tests.review.reviewing import make_photos, started, table, write_captions

DECISION = json.dumps({"image": "a.jpg", "shown": "A dog runs.", "caption": "Rex."})


def ask(address, body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=60)
    connection.request("POST" if body else "GET", "/" + address.split("/", 3)[3], body, headers)
    with connection.getresponse() as reply:
        reply.body = reply.read()
    return reply


@pytest.fixture
def folder(tmp_path):
    write_captions(tmp_path / "out.csv", make_photos(tmp_path / "photos"))
    return tmp_path


def test_a_kill_loses_no_decision_and_jax_is_not_imported(folder, capfd):
    command = "review", folder / "out.csv", "--images", folder / "photos"
    with started(*command, python=["-X", "importtime"]) as (process, address):
        assert json.loads(ask(f"{address}entry/2").body)[:2] == ["a.jpg", "A dog runs."]
        assert ask(f"{address}photo?image=a.jpg").status == 200
        assert ask(f"{address}facts?image=a.jpg").body == b"[]"
        assert ask(f"{address}decision", DECISION).status == 200
        process.send_signal(signal.SIGKILL)
    assert table(folder / "out.csv")[0]["caption"] == "Rex."
    imported = {line.split("|")[-1].strip() for line in capfd.readouterr().err.splitlines()}
    assert "PIL" in imported and "jax" not in imported
    with started(*command) as (process, address):
        assert ask(address).status == 200
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert "2 of 3 captions are left" in capfd.readouterr().err


def test_only_its_own_page_is_answered(folder):
    before = (folder / "out.csv").read_bytes()
    with serving(CaptionFile(folder / "out.csv"), Album(folder / "photos", folder)) as server:
        address, root = server.address, server.address.replace(f"{server.secret}/", "")
        assert server.socket.getsockname()[0] == "127.0.0.1"
        for path, body in {"": None, "entry/0": None, "decision": DECISION}.items():
            for wrong in (root, f"{root}{server.secret[:-1]}/"):
                refused = ask(wrong + path, body)
                assert refused.status == 403 and server.secret not in str(refused.headers)
            for host in ("other.invalid", "127.0.0.1.invalid"):
                assert ask(address + path, body, Host=host).status == 403
            for origin in ("http://other.invalid", "http://127.0.0.1:1", "null"):
                assert ask(address + path, body, Origin=origin).status == 403
        for body in ("{", "[1]", '{"image": 1, "shown": "", "caption": ""}', "[" * 10_000):
            assert ask(f"{address}decision", body).status == 400
        assert ask(address, Host="localhost:8000", Origin="http://localhost:8000").status == 200
        assert ask(server.ticket).headers["Location"] == urlsplit(address).path
        assert ask(server.ticket).status == 403
    assert (folder / "out.csv").read_bytes() == before


def test_it_serves_the_listed_photos_upright_and_no_other_file(tmp_path):
    photos = make_photos(tmp_path / "photos", ["private.jpg", "../outside.jpg", "x/000042.jpg"])
    (exif := Image.Exif())[0x0112] = 6
    for name in ("turned.tif", "turned.heic", "'80s #1+2.jpg"):
        Image.new("RGB", (2000, 100)).save(photos / name, exif=exif.tobytes())
    for name in ("notes.txt", "text.jpg"):
        (photos / name).write_text("my diary")
    upright = ["turned.tif", "TURNED.HEIC", "'80s #1+2.jpg"]
    refused = ["../outside.jpg", str(tmp_path / "outside.jpg"), "notes.txt", "text.jpg", "turned"]
    names = [*upright, *refused, 42]
    records = [{"image_id": name, "caption": "A dog.", "confidence": 1} for name in names]
    (tmp_path / "out.json").write_text(json.dumps(records))
    file, album = CaptionFile(tmp_path / "out.json"), Album(photos, tmp_path)
    with serving(file, album) as server:
        album.index(file.claims())
        listed = [json.loads(ask(f"{server.address}entry/{n}").body)[0] for n in range(len(names))]
        assert listed == list(map(str, names))

        def photo(name):
            return ask(f"{server.address}photo?image={quote(name)}")

        for name, size in (dict.fromkeys(upright, (80, 1600)) | {"42": (62, 40)}).items():
            picture = Image.open(io.BytesIO(photo(name).body))
            assert (picture.format, picture.size) == ("JPEG", size)
        for name in refused:
            assert photo(name).status == 422 and b"diary" not in photo(name).body
        for path in ("photo?image=private.jpg", "facts?image=private.jpg", "server.py", "../a"):
            assert ask(server.address + path).status == 404


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("none.csv --images photos", "no file none.csv"),
        ("photos --images out.csv", "--images takes the folder"),
        ("photos --images photos", "not the .csv"),
        ("mine.csv --images photos", "not laid out as"),
        ("cut.jsonl --images photos", "in the line '{cut'"),
        ("out.csv --images others", "a photo is named 'z.jpg'"),
        ("out.csv --images photos --facts none.csv", "none.csv does not exist"),
    ],
)
def test_a_mistake_is_named(dgcn, folder, monkeypatch, arguments, cause):
    monkeypatch.chdir(folder)
    make_photos(folder / "others", ["z.jpg"])
    (folder / "mine.csv").write_text("image,caption\na.jpg,A dog.\n")
    (folder / "cut.jsonl").write_text('{"image": "a.jpg", "caption": "A dog."}\n{cut')
    assert cause in dgcn("review", *arguments.split(), fails=True).err

"""A model's card, what its folder gives away, and the hub's client against a mock on loopback."""

import dataclasses
import hashlib
import json
import shutil
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest

from dgcn_jax import Captioner, DgcnError
from dgcn_jax.data.source import Source
from dgcn_jax.data.store import Dataset
from dgcn_jax.evaluation.model_card import trained_card
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.saved.model_folder import model_location, read_model_header, write_card, writing_model
from dgcn_jax.storage.checksums import with_checksum
from dgcn_jax.storage.files import write_text

COMMIT = "c" * 40


def test_the_card_has_the_runs_data_and_scores_in_the_hubs_form(photo_run):
    card = huggingface_hub.ModelCard.load(photo_run / "run/model/README.md")
    scores = json.loads((photo_run / "run/results.json").read_text())["val"]
    listed = {one.metric_name: one.metric_value for one in card.data.eval_results}
    assert listed == pytest.approx(scores, abs=0.051)
    assert card.data.pipeline_tag == "image-to-text"
    for part in ("| train | 18 | 90 |", f"| CIDEr | {scores['CIDEr']:.1f} |", "--weights DIR"):
        assert part in card.text
    assert "No caption or sentence." in card.text
    assert "**the training captions**" not in card.text
    assert str(photo_run.parent) not in card.content


def test_the_folder_names_no_photo(photo_run, tmp_path):
    model = TrainedModel.load(photo_run / "run/model")
    source = Source("imported", files=("0.png.npz", "1.png.npz", "all.tsv"))
    definition = dataclasses.replace(model.definition, source=source)
    dataclasses.replace(model, definition=definition).save(tmp_path / "model")
    assert TrainedModel.load(tmp_path / "model").source.files == ()
    for file in [*(photo_run / "run/model").iterdir(), *(tmp_path / "model").iterdir()]:
        assert b".png" not in file.read_bytes()
    assert read_model_header(tmp_path / "model")["format_version"] == 4


def test_the_card_tells_of_stored_captions_and_keeps_users_text_as_text(photo_run):
    model = TrainedModel.load(photo_run / "run/model")
    bank = dataclasses.replace(model.bank, captions=model.bank.vectors)
    config = dataclasses.replace(model.config, encoder="a`<img src=x>\n# b")
    model = dataclasses.replace(model, bank=bank, definition=model.definition.with_config(config))
    card = trained_card(model, Dataset(photo_run / "data"), {})
    assert "`` a`<img src=x>\\n# b ``" in card
    assert "**the training captions**" in card
    assert "nothing has checked" in card


def test_an_edited_card_is_no_damage_and_outlasts_an_export(photo_run, tmp_path):
    model, folder = TrainedModel.load(photo_run / "run/model"), tmp_path / "model"

    def export(text):
        model.save(folder)
        write_card(folder, text)
        TrainedModel.load(folder)
        return {file.name: file.read_text().partition("<!--")[0] for file in folder.glob("*.md")}

    export("first\n")
    assert export("second\n") == {"README.md": "second\n"}
    (folder / "README.md").write_text("mine\n" + (folder / "README.md").read_text())
    assert export("second\n") == {"README.md": "mine\nsecond\n"}
    assert export("third\n") == {"README.md": "mine\nsecond\n"}


def test_an_export_replaces_only_what_we_wrote(photo_run, tmp_path):
    model, folder = TrainedModel.load(photo_run / "run/model"), tmp_path / "model"
    (tmp_path / "resnet").mkdir()
    (tmp_path / "resnet/config.json").write_text("{}")
    definition = dataclasses.replace(model.definition, tuned=tmp_path / "resnet")
    dataclasses.replace(model, definition=definition).save(folder)
    (folder / ".git").mkdir()
    for name in ("LICENSE", ".git/HEAD"):
        (folder / name).write_text("mine")
    with writing_model(folder) as (scratch, _):
        write_text(scratch / "weights.safetensors", "new")
        (folder / "meanwhile").write_text("mine")
    found = {str(path.relative_to(folder)) for path in folder.rglob("*")}
    assert found == {
        "LICENSE",
        ".git",
        ".git/HEAD",
        "meanwhile",
        "model.json",
        "weights.safetensors",
    }

    (folder / "model.json").unlink()
    with pytest.raises(DgcnError, match="weights.safetensors is not ours"):
        model.save(folder)
    assert (folder / "weights.safetensors").read_text() == "new"


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.asked.append(self.path)
        _, owner, name, _, revision, file = self.path.split("/", 5)
        path = self.server.folder / owner / name / file
        is_there = path.is_file() and revision in ("main", COMMIT)
        content = path.read_bytes() if is_there else b""
        self.send_response(200 if is_there else 404)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        if not is_there:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        return content

    def do_GET(self):
        if "/resolve/" in self.path:
            self.wfile.write(self.do_HEAD())
        else:
            self.send_error(404)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(photo_run, tmp_path, monkeypatch):
    """It has the model us/captioner."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.asked = tmp_path / "served", []
        shutil.copytree(photo_run / "run/model", server.folder / "us/captioner")
        url = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_model_opens_by_its_hub_name_or_its_run_and_then_offline(
    dgcn, hub, photo_run, monkeypatch
):
    name, caption, _ = json.loads((photo_run / "run/captions-val.json").read_text())[0].values()
    said = dgcn("caption", "--model=us/captioner", photo_run / "photos" / name)
    assert said.out == f"{name}\t{caption}\n"
    assert {path for path in hub.asked if COMMIT not in path} == {
        "/us/captioner/resolve/main/model.json"
    }
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    Path("us").mkdir()
    Captioner.load(["hf://us/captioner", f"hf://us/captioner@{COMMIT}", photo_run / "run"])


def test_a_model_of_format_1_opens_from_the_hub(hub):
    with tarfile.open(Path(__file__).parents[1] / "release/stored/format-1.tar.xz") as archive:
        archive.extractall(hub.folder, filter="data")
    assert TrainedModel.load(Path(model_location("dual_gcn/model"))).record.images.own == 48


@pytest.mark.parametrize(
    ("name", "cause", "asks"),
    [
        ("served/mdoel", "served/mdoel is not a model: there is no such folder. Give", False),
        ("runs/a/model", "there is no such folder. Give", False),
        ("served", "it has no model.json", False),
        ("hf://captioner", "hf://OWNER/NAME", False),
        ("us/other", "no such folder, and the model hub did not deliver its model.json", True),
    ],
)
def test_a_mistyped_name_is_explained_and_a_local_one_is_not_sent(hub, name, cause, asks):
    with pytest.raises(DgcnError, match=cause):
        Captioner.load(name)
    assert bool(hub.asked) == asks


def test_a_hubs_model_is_checked_like_any(hub):
    folder = hub.folder / "us/captioner"
    other = shutil.copytree(folder, hub.folder / "us/other")
    (folder / "vocabulary.json").write_text("[]")
    with pytest.raises(DgcnError, match="vocabulary.json is damaged"):
        Captioner.load("us/captioner")
    header = read_model_header(other) | {"files": {"../elsewhere": ""}}
    (other / "model.json").write_text(json.dumps(with_checksum(header, ["decode"])))
    with pytest.raises(DgcnError, match="outside its folder"):
        Captioner.load("us/other")
    assert "elsewhere" not in str(hub.asked)

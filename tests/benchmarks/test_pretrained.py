import sys
import time

import jax
import numpy as np
import pytest
import torch
from flax import nnx

import dgcn_jax
from benchmarks import build_llama_cpp, llama_peer
from benchmarks.peer_forms import INT8_BY_TENSOR, INT8_BY_TOKEN, Form, fastest, in_form
from benchmarks.pretrained import PretrainedContest
from benchmarks.pretrained_peer import PretrainedPeer
from dgcn_jax.data.batches import pack_text
from dgcn_jax.data.store import Dataset
from dgcn_jax.models.dropout import no_dropout
from dgcn_jax.pretrained.model import PretrainedModel
from dgcn_jax.types import PAD, Memory
from tests.smolvlm_fixtures import GRID, SENTENCES, WIDTH, bound


def test_the_peer_has_our_loss(tiny_smolvlm):
    model = PretrainedModel.named(tiny_smolvlm)
    base = model.family
    captions = list(map(base.tokenizer.encode, SENTENCES))
    text = pack_text([captions[:2], captions[2:]], 2, 24)
    tokens = np.random.default_rng(0).normal(size=(2, GRID**2, WIDTH)).astype(np.float32)
    decoder = bound(base.decoder(2, nnx.Rngs(0)), base.weights() | base.prompt(""))
    logits = decoder(Memory(tokens, np.ones(tokens.shape[:2], bool)), text, no_dropout).logits
    chosen = np.take_along_axis(jax.nn.log_softmax(logits), text.targets[..., None], -1)
    peer = PretrainedPeer(model, "cpu")
    unwritten = torch.full((peer._language.config.vocab_size,), -torch.inf)
    unwritten[base.tokenizer.checkpoint_ids[: len(base.tokenizer)]] = 0
    peer._language.lm_head.register_forward_hook(lambda _, inputs, logits: logits + unwritten)
    theirs = torch.nn.functional.cross_entropy(*peer.logits(text, torch.tensor(tokens))).item()
    assert theirs == pytest.approx(-float(chosen[text.targets != PAD].mean()), abs=1e-4)


@pytest.mark.filterwarnings("ignore:.*quantiz")
@pytest.mark.parametrize("precision", ["bfloat16", INT8_BY_TENSOR, INT8_BY_TOKEN])
def test_a_form_rounds_a_little_and_leaves_the_original_alone(precision):
    torch.manual_seed(0)
    network, x = torch.nn.Sequential(torch.nn.Linear(32, 16)), torch.randn(2, 20, 32)
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        exact, other = network(x), in_form(network, Form(precision))
        rounded = other(x.to(next(other.parameters(), x).dtype))
        assert 0 < (rounded - exact).norm() / exact.norm() < 0.03
        assert torch.equal(network(x), exact)


def test_the_race_takes_the_fastest_form_that_is_sound():
    def task(form):
        time.sleep(0.05 * ((form.precision == "slow") + (form.attention == "sdpa") + form.compiled))

    def is_sound(form):
        return form.precision != "wrong"

    best, _ = fastest(lambda form: form, task, ["wrong", "slow", "fast"], True, is_sound)
    assert best == Form("fast", "eager", compiled=False)


STAND_IN = """\
import base64, http.server, json, sys
flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self, **reply):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply or {"media_marker": "<m>"}).encode())

    def do_POST(self):
        prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["prompt"]
        tokens, words = base64.b64decode(prompt["multimodal_data"][0]).decode().split()
        self.do_GET(tokens_evaluated=int(tokens), content=f" {words}", stopping_word=".")

assert flags["--host"] == "127.0.0.1"
http.server.ThreadingHTTPServer((flags["--host"], int(flags["--port"])), Handler).serve_forever()
"""


def test_llama_cpp_counts_only_with_one_tile_and_our_prompt(tiny_smolvlm, tmp_path):
    """The stand-in for its server takes a photo's text for the tokens read, and for its caption."""
    (server := tmp_path / build_llama_cpp.SERVER).parent.mkdir(parents=True)
    server.write_text(f"#!{sys.executable}\n{STAND_IN}")
    server.chmod(0o755)
    assert llama_peer.missing_file(tmp_path) == tmp_path / build_llama_cpp.LANGUAGE_MODEL
    model = PretrainedModel.named(tiny_smolvlm)
    tokens = sum(map(len, model.family.prompt("").values())) + GRID**2
    for name, read in {"Dogs": tokens, "Cats": tokens, "Tiles": tokens + GRID**2}.items():
        (tmp_path / name).write_text(f"{read} {name}")
    with llama_peer.serving(tmp_path, model, llama_peer.LlamaForm("q8_0", "on")) as peer:
        assert peer.caption([tmp_path / "Dogs", tmp_path / "Cats"]) == ["Dogs.", "Cats."]
        with pytest.raises(ValueError, match=f"one tile and our prompt have {tokens}"):
            peer.caption([tmp_path / "Tiles"])


@pytest.mark.slow
def test_the_contest_gives_each_ratio_and_says_why_one_is_missing(
    tiny, tiny_smolvlm, picture, tmp_path
):
    rows = ["image,caption,split"]
    for n in range(30):
        picture(90, 60, n).save(tmp_path / f"{n}.jpg")
        rows.append(f"{n}.jpg,{SENTENCES[n % 2]},{'val' if n < 4 else 'train'}")
    (table := tmp_path / "captions.csv").write_text("\n".join(rows))
    how = {"images": tmp_path, "weights": tiny["siglip"], "input_size": 60}
    dgcn_jax.prepare(table, tmp_path / "data", **how)
    contest = PretrainedContest(Dataset(tmp_path / "data"), 4, False, str(tiny_smolvlm))
    figures = contest.run(tmp_path / "model", tmp_path / "no-llama")
    for name in ("pretrained_caption", "pretrained_caption_equal_work", "finetuned_caption"):
        speeds = (figures[f"{name}{side}_photos_per_second"] for side in ("", "_peer"))
        assert figures[f"{name}_ratio"] == pytest.approx(np.divide(*speeds))
    assert figures["pretrained_train_ratio"] > 0 < figures["pretrained_train_equal_work_ratio"]
    assert figures["first_caption_seconds"] > 0 < figures["first_caption_peer_seconds"]
    assert "llama_cpp_ratio" not in figures and "no-llama" in figures["llama_cpp_left_out"]

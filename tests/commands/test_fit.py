import json
from pathlib import Path

import numpy as np
import pytest

CAPTIONS = {"a.png": "A w1 by the w2.", "b.png": "The w3.", "c.png": "A w4 and a w5."}


@pytest.fixture
def score(dgcn, tiny, picture, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for seed, name in enumerate(CAPTIONS):
        picture(90, 60, seed).save(f"photos/{name}")
    rows = "".join(f"{name},{text}\n" for name, text in CAPTIONS.items())
    (tmp_path / "captions.csv").write_text(f"image,caption\n{rows}")
    common = "score", "--results=captions.csv", "--meteor=none", "--json"
    return lambda *flags, **how: dgcn(*common, f"--weights={tiny['siglip']}", *flags, **how)


def test_the_fit_is_siglips_own_logit_with_or_without_references(score, tiny, picture):
    import torch
    import transformers as hf
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(tiny["siglip"] / "tokenizer.json"))
    tokenizer.enable_padding(length=8, pad_id=1)
    ids = torch.tensor([tokenizer.encode(text.lower()).ids for text in CAPTIONS.values()])
    processor = hf.SiglipImageProcessorPil(size={"height": 60, "width": 60})
    pixels = processor([picture(90, 60, n) for n in range(3)], return_tensors="pt").pixel_values
    logits = hf.SiglipModel.from_pretrained(tiny["siglip"])(ids, pixels).logits_per_image

    alone = json.loads(score("--images=photos", "--per-image=each.jsonl").out)
    lines = Path("each.jsonl").read_text().splitlines()
    each = [json.loads(line)["SigLIPScore"] for line in lines]
    np.testing.assert_allclose(each, logits.diag().detach(), atol=0.02)
    assert alone == {"SigLIPScore": pytest.approx(np.mean(each), abs=1e-3)}
    both = json.loads(score("--images=photos", "--references=captions.csv", "--intervals").out)
    assert both["BLEU-1"] == pytest.approx(100)
    assert both["SigLIPScore-low"] < alone["SigLIPScore"] == both["SigLIPScore"]


def test_a_caption_with_no_photo_and_a_call_with_nothing_to_score_against_are_named(
    score, tmp_path
):
    (tmp_path / "photos/b.png").unlink()
    assert "such as 'b.png'" in score("--images=photos", fails=True).err
    assert "--references, --images or both" in score(fails=True).err

import json

import pytest
from PIL import Image

from benchmarks import plain_script
from tests.smolvlm_fixtures import SENTENCES

COLOURS = {"green": SENTENCES[0], "white": SENTENCES[1]}


@pytest.mark.slow
def test_the_script_learns_each_photos_caption(tiny_smolvlm, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plain_script, "RATE", 0.03)
    rows = ["image,caption"]
    for folder, copies in ("photos", 160), ("new", 1):
        (tmp_path / folder).mkdir()
        for n, colour in enumerate([*COLOURS] * copies):
            Image.new("RGB", (60, 40), colour).save(f"{folder}/{n}.png")
            rows += [f"{n}.png,{COLOURS[colour]}"] * (folder == "photos") * (1 + n % 3)
    (tmp_path / "captions.csv").write_text("\n".join(rows))
    flags = ["--captions=captions.csv", "--images=photos", f"--base={tiny_smolvlm}"]
    plain_script.main(["new", "out.json", *flags])
    assert "Trained on 320 photos in " in capsys.readouterr().out
    written = json.loads((tmp_path / "out.json").read_text())
    assert [row["caption"] for row in written] == [*COLOURS.values()]

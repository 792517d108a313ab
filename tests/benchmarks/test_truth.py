import json

import pytest
from PIL import Image

from benchmarks import truth
from benchmarks.drawn import draw_all


def test_a_caption_is_held_to_what_was_drawn(tmp_path):
    drawn = draw_all(tmp_path, 10, seed=3)
    captions = {name: one.text for name, one in drawn.items()}
    assert not any(truth.count(captions, 10, seed=3).values())
    captions["02-bar-chart.png"] = "A chart that peaks at 1234."
    assert list(truth.count(captions, 10, seed=3).values()) == [["02-bar-chart.png"]] * 2


def test_each_fault_of_a_long_caption_is_found():
    captions = ["A dog runs. It has a", "A big big dog.", "A **dog**.", "The image shows a dog."]
    found = truth.faults(dict(enumerate([*captions, 'A dog runs. Its tag says "Rex."'])))
    assert list(found.values()) == [[0], [1], [2], [3]]


@pytest.mark.slow
def test_the_published_model_reads_a_white_logo_and_keeps_no_misread_number(dgcn, tmp_path):
    drawn = draw_all(tmp_path, 12, seed=1)
    names = "09-panorama.png", "11-logo.png"
    assert Image.open(tmp_path / names[1]).getpixel((400, 160)) == (255,) * 4
    rows = json.loads(dgcn("caption", *(tmp_path / name for name in names), "--json").out)
    captions = {row["image_id"]: row["caption"] for row in rows}
    assert all(truth.carries(captions[name], drawn[name].headline) for name in names)
    assert truth.count(captions, 12, seed=1)["invent a number"] == []

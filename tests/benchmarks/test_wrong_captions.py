import numpy as np
import pytest

from benchmarks.wrong_captions import draw, figures


def test_a_planted_caption_is_one_that_the_nearest_photo_does_not_keep(scenes):
    images = scenes.split("train")
    captions, planted = draw(scenes, images, each=1, share=0.25, seed=0)
    assert [one["kind"] for one in planted] == ["random", "nearest"] * 4
    place = {scenes.examples[image].key: place for place, image in enumerate(images)}
    for one in planted[1::2]:
        assert captions[place[one["image"]]] == [one["caption"]]
        nearest = scenes.nodes(by_embedding=True)[1][images[place[one["image"]]], 0]
        assert one["caption"] in scenes.examples[nearest].captions[1:]
    again, other = (draw(scenes, images, 1, 0.25, seed)[1] for seed in (0, 1))
    assert again == planted != other


def test_figures():
    assert figures(["random", None, "nearest", None]) == {
        "found": 0.5,
        "found_random": 1,
        "found_nearest": 0,
        "average_precision": pytest.approx(np.mean([1, 2 / 3])),
    }

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from transformers.image_transforms import get_size_with_aspect_ratio

from dgcn_jax.photos.decoding import MAX_SIDE
from dgcn_jax.pretrained import views

BICUBIC, NEAREST = Image.Resampling.BICUBIC, Image.Resampling.NEAREST
CANVASES = {(800, 800), (800, 1088), (800, 1344), (1088, 800), (1344, 800)}


@given(st.integers(20, 2000), st.integers(20, 2000))
@example(1334, 800)
@example(1335, 300)
@example(1360, 20)
@example(500, 500)
def test_fitted_sizes_are_those_of_transformers_on_five_canvases(width, height):
    view = views.fitted(Image.new("RGB", (width, height), "white"), 800, NEAREST)
    rows, columns = get_size_with_aspect_ratio((height, width), 800, 1333)
    assert view.extent == (min(rows, 1344), min(columns, 1344))
    assert view.pixels.shape[:2] in CANVASES
    assert view.pixels[:rows, :columns].all(axis=-1).sum() == np.prod(view.extent)


@pytest.mark.parametrize("size", [(MAX_SIDE, 1), (1, MAX_SIDE), (1, 1)])
def test_strips_and_specks_are_seen_without_large_images(size, monkeypatch):
    resize = Image.Image.resize

    def bounded(image, size, *arguments, **options):
        assert size[0] * size[1] < 5_000_000
        return resize(image, size, *arguments, **options)

    monkeypatch.setattr(Image.Image, "resize", bounded)
    photo = Image.new("RGB", size, "white")
    assert views.centre_cropped(photo, 224, BICUBIC, 0.875).pixels.min() == 255
    assert views.squeezed(photo, 224, BICUBIC).pixels.min() == 255
    assert views.fitted(photo, 800, BICUBIC).pixels[0, 0].min() == 255


def test_a_strip_is_cropped_like_any_other_photo(picture):
    photo = picture(9, 9).resize((1600, 20), NEAREST)
    photo.paste(picture(20, 20), (790, 0))
    expected = photo.resize((20480, 256), BICUBIC).crop((10128, 16, 10352, 240))
    seen = views.centre_cropped(photo, 224, BICUBIC, 0.875).pixels
    np.testing.assert_allclose(seen.astype(int), np.asarray(expected, int), atol=2)

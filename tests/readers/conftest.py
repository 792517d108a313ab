import json

import pytest

from dgcn_jax.readers.captions.reading import CaptionOptions, read_captions


@pytest.fixture
def file(tmp_path):
    """Writes bytes, text or JSON to a file below `tmp_path`."""

    def write(content, name="file"):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return write


@pytest.fixture
def captions_of():
    """Each image's captions by id, of a file in which nothing is skipped."""

    def read(path, **options):
        images, skipped = read_captions([path], CaptionOptions(**options))
        assert skipped == []
        return {image.id: image.captions for image in images}

    return read

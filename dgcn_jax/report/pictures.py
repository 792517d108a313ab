"""A data set's photos by id, as data URLs. It may have lost some since the run."""

import base64
import io

from PIL import Image

from dgcn_jax.data.scenes import scene_picture
from dgcn_jax.data.store import Dataset
from dgcn_jax.values import ImageId


class Pictures:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._indices = {str(example.id): n for n, example in enumerate(dataset.examples)}

    def index(self, image_id: ImageId) -> int | None:
        return self._indices.get(str(image_id))

    def url(self, image_id: ImageId, pixels: int, quality: int = 80) -> str | None:
        """None if the data set lacks the image, or its photo."""
        if (index := self.index(image_id)) is None:
            return None
        example, file = self.dataset.examples[index], io.BytesIO()
        if self.dataset.source.kind == "scenes":
            photo = scene_picture(example.key).resize((pixels, pixels), Image.Resampling.BICUBIC)
        elif example.photo and (path := self.dataset.photo(index)).exists():
            with Image.open(path) as kept:
                kept.thumbnail((pixels, pixels))
                photo = kept.copy()
        else:
            return None
        photo.save(file, "JPEG", quality=quality, optimize=True)
        return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()

"""Photos that a stand-in model can name, and what people do to their captions."""

import csv
import dataclasses
import io
import json
import random
from pathlib import Path

import numpy as np
from PIL import Image

from dgcn_jax import Caption, Description, DgcnError
from dgcn_jax.captioning.job import CaptionJob, Request
from dgcn_jax.photos.decoding import find_photos, open_photo
from dgcn_jax.photos.folders import Photos
from dgcn_jax.readers.captions.reading import read_captions
from dgcn_jax.readers.captions.tables import CaptionOptions
from dgcn_jax.readers.matching import match_photos
from dgcn_jax.values import Regions

SUBJECTS = {}


def picture(subject):
    """Each subject has its own."""
    cells = Image.frombytes("RGB", (6, 6), random.Random(subject).randbytes(108))
    SUBJECTS[subject] = np.asarray(cells, float)
    return cells.resize((48, 48), Image.Resampling.NEAREST)


def subject_of(path):
    cells = np.asarray(open_photo(path).resize((6, 6), Image.Resampling.BOX), float)
    return min(SUBJECTS, key=lambda subject: np.abs(SUBJECTS[subject] - cells).sum())


def put(files):
    """A photo of each subject, or a file of text."""
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if Path(name).suffix.lower() in Image.registered_extensions():
            picture(text).save(name)
        else:
            Path(name).write_text(text)


def read_subjects(reader, images):
    """In place of `PhotoReader.inputs`."""
    for key, given in images:
        try:
            is_photo = isinstance(given, Path)
            yield key, Regions(np.ones((1, 1)), labels=(subject_of(given),)) if is_photo else given
        except DgcnError as error:
            yield key, error


@dataclasses.dataclass
class Model:
    """Its caption is its name, the photo's subject, and any facts."""

    identity: str = "one"
    options: str = "beam"
    reads_facts: bool = False
    stops_at: str = ""
    seen: list = dataclasses.field(default_factory=list)

    def extractor(self, weights):
        return None

    def check(self, regions):
        return regions

    def describe(self, images, count=1):
        for key, regions in images:
            text = " ".join([*regions.labels, *(value for _, value in regions.facts.lines())])
            if text == self.stops_at != "":
                raise KeyboardInterrupt
            self.seen.append(text)
            ranked = Caption(f"{self.identity} {text}".strip(), 0.5), Caption("+other", 0.25)
            yield key, Description.of(ranked, count, None, False)


def caption(*paths, model="one", **flags):
    """Returns the subjects that were captioned."""
    model = Model(model) if isinstance(model, str) else model
    flags = {k: Path(v) if k in ("output", "facts") and v else v for k, v in flags.items()}
    CaptionJob(model, Request(list(map(Path, paths or ["photos"])), **flags)).run()
    return model.seen


def rows(to, separator=","):
    text = Path(to).read_text("utf-8-sig")
    if to.endswith(".csv"):
        return list(csv.DictReader(io.StringIO(text), delimiter=separator))
    return list(map(json.loads, text.splitlines())) if to.endswith("l") else json.loads(text)


def save_rows(to, edited):
    """As a spreadsheet does."""
    with Path(to).open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, edited[0])
        writer.writeheader()
        writer.writerows(edited)


def edit_row(to, image, /, **cells):
    save_rows(to, [row | cells if row["image"] == image else row for row in rows(to)])


def captions(to):
    """Of a result file or a folder of text sidecars, by the photo's name less any .jpg."""
    if "." in to:
        pairs = [(one.get("image") or one["image_id"], one["caption"]) for one in rows(to)]
    else:
        files = Path(to).rglob("*.txt")
        pairs = [(file.relative_to(to).as_posix()[:-4], file.read_text()) for file in files]
    assert len(dict(pairs)) == len(pairs)
    return {name.removesuffix(".jpg"): text.strip() for name, text in pairs}


def correct(to, old, new):
    for file in [Path(to)] if "." in to else Path(to).rglob("*.txt"):
        if old.encode() in (content := file.read_bytes()):
            file.write_bytes(content.replace(old.encode(), new.encode()))


def trained_on(source, images=None, **options):
    """The checked captions that `prepare` would pair with each photo."""
    photos = find_photos(Path(images or source))
    found, _ = read_captions([Path(source)], CaptionOptions(**options), Photos(dict(photos)))
    matched = match_photos([image for image in found if not image.unchecked], photos)[0]
    return {key: " | ".join(image.captions) for key, image in matched.items()}

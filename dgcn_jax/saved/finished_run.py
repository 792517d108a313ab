"""What a finished run says of itself: its settings, scores, captions and their references."""

import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dgcn_jax.config.schema import Config, build
from dgcn_jax.data.scenes import make_scene
from dgcn_jax.data.store import Dataset, Example
from dgcn_jax.errors import DgcnError
from dgcn_jax.storage import upgrade
from dgcn_jax.storage.cloud import is_remote, local_copy, peek
from dgcn_jax.storage.files import user_path, write_json
from dgcn_jax.storage.upgrade import FORMAT_VERSION
from dgcn_jax.values import ImageId

References = dict[ImageId, Sequence[str]]


def write_references(workdir: Path, split: str, examples: Sequence[Example]) -> None:
    """As a COCO captions file. With it, a run's scores outlive changes to its data set."""
    pairs = ((example.id, text) for example in examples for text in example.captions)
    document = {
        "info": {},
        "images": [{"id": example.id} for example in examples],
        "annotations": [
            {"id": n, "image_id": image, "caption": text} for n, (image, text) in enumerate(pairs)
        ],
    }
    write_json(workdir / f"references-{split}.json", document, indent=None)


class FinishedRun:
    """It reads single files, so a run in a bucket is neither copied nor taken over."""

    def __init__(self, location: str) -> None:
        self.location = location
        header, results = self._read("config.json"), self._read("results.json")
        if not isinstance(header, dict) or not isinstance(header.get("format_version"), int):
            raise DgcnError(f"{location} is not a run. Give a finished run's folder.")
        if header["format_version"] > FORMAT_VERSION:
            raise DgcnError(f"A later release made {location}. Upgrade dgcn_jax.")
        if results is None:
            raise DgcnError(
                f"{location} has no results.json, so it is not a finished run. "
                "Run its `dgcn train` again, which resumes."
            )
        self.header: dict[str, Any] = header
        self.results = upgrade.results(results)
        self.config: Config = build(Config, upgrade.run_config(header))
        self.fingerprint: str = header["data_fingerprint"]

    def _read(self, name: str) -> Any:
        try:
            return json.loads(peek(self.location, name) or "null")
        except ValueError as error:
            raise DgcnError(f"{self.location}/{name} is damaged: {error}.") from None

    def scored_stage(self, split: str) -> dict[str, Any]:
        """The entry of `stages` whose scores on `split` are the run's."""
        stages = self.results["stages"]
        is_retrained = split in stages.get("retrained", ())
        return stages["retrained" if is_retrained else self.results["how"]["stage"]]

    def captions(self, split: str) -> dict[ImageId, str]:
        """The exported model's or, if it learned from the split, those of the model before it."""
        if (stored := self._read(f"captions-{split}.json")) is None:
            raise DgcnError(
                f"{self.location} lacks captions-{split}.json. Run its `dgcn train` again."
            )
        return {result["image_id"]: result["caption"] for result in stored}

    def references(self, split: str, dataset: Dataset | None = None) -> References:
        """Those that it was scored against or, if it kept none, those that the data set has."""
        kept: dict[ImageId, list[str]] = {}
        for note in (self._read(f"references-{split}.json") or {}).get("annotations", ()):
            kept.setdefault(note["image_id"], []).append(note["caption"])
        if kept:
            return dict(kept)
        ids = self.captions(split)
        if not self.config.data.dir:
            return {i: make_scene(int(str(i).removeprefix("scene-"))).captions for i in ids}
        examples = (dataset or self.dataset).examples
        return {example.id: example.captions for example in examples if example.id in ids}

    @functools.cached_property
    def dataset(self) -> Dataset:
        """Its data set as it is now, which may have changed since."""
        changed = None
        for folder in self._places_of_data():
            if (folder / "dataset.json").is_file():
                if (found := Dataset(folder)).fingerprint == self.fingerprint:
                    return found
                changed = changed or found
        if changed is None:
            raise DgcnError(
                f"{self.location} was trained on {self.config.data.dir}, which is not there. "
                "Say where it lies now with `data`."
            )
        return changed

    def _places_of_data(self) -> Iterator[Path]:
        """A relative path began where the run was started, which is likely above the run."""
        yield (folder := local_copy(self.config.data.dir))
        if not folder.is_absolute() and not is_remote(self.location):
            yield from (above / folder for above in user_path(self.location).resolve().parents)

"""From results files, and reference captions or photos, to scores."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.metrics.measure import FIT
from dgcn_jax.metrics.scores import Scorer, Scores
from dgcn_jax.photos.decoding import find_photos
from dgcn_jax.readers.captions.reading import CaptionOptions, log_skipped, read_captions
from dgcn_jax.readers.captions.results import read_result_captions
from dgcn_jax.readers.captions.unchecked import only_checked
from dgcn_jax.readers.matching import match_photos, match_results
from dgcn_jax.text.tokenizer import tokenize
from dgcn_jax.values import CaptionedImage

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Results:
    """One results file, matched to its images and in the order of the references."""

    path: Path
    images: list[CaptionedImage]
    captions: list[str]


def read_references(paths: Sequence[Path], options: CaptionOptions) -> list[CaptionedImage]:
    """From caption files, and from data sets that `dgcn prepare` made."""
    for path in paths:
        if (path / "config.json").is_file() and (path / "checkpoints").is_dir():
            raise DgcnError(f"{path} is a run. Give its data set, or its references-*.json.")
    prepared = list(filter(_is_prepared, paths))
    images = [image for folder in prepared for image in _prepared_references(folder)]
    if files := [path for path in paths if path not in prepared]:
        found, skipped = read_captions(files, options)
        images += only_checked(found, skipped)
        log_skipped(skipped)
    return list(dict.fromkeys(images)) if prepared else images


def _is_prepared(path: Path) -> bool:
    """A folder of sidecars may have a `dataset.json` of the user's own."""
    return (path / "dataset.json").is_file() and any(path.glob("tables/images-*.json"))


def _prepared_references(folder: Path) -> list[CaptionedImage]:
    from dgcn_jax.data.store import Dataset  # Slow to import, and files do not need it.

    if not (examples := Dataset(folder).examples):
        raise DgcnError(f"{folder} holds sentences alone, and so no references.")
    return [CaptionedImage(e.id, tuple(e.captions), e.key, e.split) for e in examples]


def read_results(
    path: Path, references: Sequence[CaptionedImage], options: CaptionOptions
) -> Results:
    """Each caption in the file must be of a different image of `references`, if there are any."""
    names, captions = zip(*read_result_captions(path, options), strict=True)
    references = references or [CaptionedImage(name, ()) for name in sorted(set(names))]
    counts = Counter(images := match_results(names, references, path))
    if repeated := [image for image, count in counts.items() if count > 1]:
        raise DgcnError(
            f"{path} has more than one caption for {len(repeated):,} of its {len(counts):,} "
            f"images, such as {repeated[0].id!r}. Keep one for each image."
        )
    if len(images) < len(references):
        log.info(
            f"{path} covers {len(images):,} of the {len(references):,} images that "
            "have references. The scores are of that subset."
        )
    if empty := sum(not tokenize(caption) for caption in captions):
        log.info(f"Captions without a word in {path}, which score zero: {empty:,}.")
    written = dict(zip(images, captions, strict=True))
    ordered = [image for image in references if image in written]
    return Results(path, ordered, [written[image] for image in ordered])


def score_results(
    files: Sequence[Results],
    documents: Sequence[CaptionedImage],
    meteor: str,
    timeout: float | None,
    photos: Path | None = None,
    weights: str | None = None,
) -> list[Scores]:
    """Of files for the same images: against any references, and against any folder of `photos`.

    Any `documents` give CIDEr's document frequencies, and `weights` are SigLIP's.
    """
    _check_paired(files[0], files[-1])
    found = [Scores({})] * len(files)
    if files[0].images[0].captions:
        found = _against_references(files, documents, meteor, timeout)
    if photos:
        from dgcn_jax.evaluation.fit import fit_to_photos  # It imports JAX.

        fits = fit_to_photos(_photos_of(files[0], photos), (x.captions for x in files), weights)
        found = [Scores(x.measures | {FIT: y}, x.absent) for x, y in zip(found, fits, strict=True)]
    return found


def _photos_of(results: Results, folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise DgcnError(f"`images` takes the folder of the photos, and {folder} is none.")
    photos = find_photos(folder)
    matched, skipped = match_photos(results.images, photos)
    if skipped:
        raise DgcnError(
            f"{len(skipped):,} of the results in {results.path} have no one photo in {folder}, "
            f"such as {skipped[0].item!r:.80}. Give the right `images`, or remove those results."
        )
    paths = {image: photos[key] for key, image in matched.items()}
    return [paths[image] for image in results.images]


def _against_references(
    files: Sequence[Results],
    documents: Sequence[CaptionedImage],
    meteor: str,
    timeout: float | None,
) -> list[Scores]:
    if len(documents or files[0].images) == 1:
        log.info(
            "CIDEr is degenerate on a single image: every n-gram is in all documents, so it is 0. "
            "Name a file with many images' captions in `frequencies_from`."
        )
    references = [image.captions for image in files[0].images]
    scorer = Scorer(references, [image.captions for image in documents] or None)
    found = [scorer.score(file.captions, meteor, timeout) for file in files]
    for file, scores in zip(files, found, strict=True):
        for name, reason in scores.absent.items():
            log.info(f"{name} is left out for {file.path}: {reason}")
    return found


def _check_paired(first: Results, second: Results) -> None:
    ours, theirs = ({image.id for image in results.images} for results in (first, second))
    if ours != theirs:
        raise DgcnError(
            f"A paired comparison needs the same images in both files, but {len(ours - theirs):,} "
            f"are only in {first.path} and {len(theirs - ours):,} only in {second.path}."
        )

"""The commands as functions."""

import itertools
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from dgcn_jax.errors import DgcnError
from dgcn_jax.runtime.messages import show_messages
from dgcn_jax.runtime.process import keep_compilations
from dgcn_jax.storage.files import Location, location, locations, user_path

if TYPE_CHECKING:
    from dgcn_jax.api.captioner import Captioner
    from dgcn_jax.experiment.tables import Comparison

log = logging.getLogger(__name__)


def _set_up() -> None:
    """As the command does when it starts."""
    show_messages()
    keep_compilations()


def _paths(given: Location | Sequence[Location]) -> list[Path]:
    return list(map(user_path, locations(given)))


def prepare(
    captions: Location | Sequence[Location],
    out: Location,
    *,
    images: Location | None = None,
    features: Location | Sequence[Location] = (),
    boxes: Location | Sequence[Location] = (),
    extractor: str | None = None,
    weights: Location | None = None,
    grid: int | None = None,
    input_size: int | None = None,
    val_fraction: float | None = None,
    test_fraction: float | None = None,
    encoding: str = "utf-8-sig",
    image_column: str | None = None,
    caption_column: str | None = None,
    split_column: str | None = None,
    records: str | Sequence[str] = (),
    photo_lists: Literal["shared", "paired"] | None = None,
    sentences: Location | Sequence[Location] = (),
    feature_ids: Literal["id", "name"] | None = None,
    regions: int | None = None,
    no_photos: bool = False,
    val_captions: Location | Sequence[Location] = (),
    test_captions: Location | Sequence[Location] = (),
    seed: int | None = None,
    train_on_unchecked: bool = False,
    facts: Location | bool = True,
) -> str:
    """Writes or updates the data set `out`, and returns its summary.

    The arguments are the flags of `dgcn prepare`. Give `images`, a folder of photos, or `features`,
    unless the photos come with the captions. For `sentences` alone, `captions` is [].
    `facts` is a table, or False for none.
    """
    from dgcn_jax.preparation import prepare as preparation
    from dgcn_jax.preparation.captioned import SplitOptions
    from dgcn_jax.readers.captions.reading import CaptionOptions

    _set_up()
    if not (captions or sentences):
        raise DgcnError("Give captions, a file or a folder, or sentences.")
    for name, value, choices in (
        ("feature_ids", feature_ids, ("id", "name")),
        ("photo_lists", photo_lists, ("shared", "paired")),
    ):
        if value not in (None, *choices):
            raise DgcnError(f"{name} is {value!r}, and must be {' or '.join(choices)}.")
    settings = {"weights": weights, "grid": grid, "input_size": input_size, "regions": regions}
    held_out = _paths(val_captions), _paths(test_captions)
    columns = image_column, caption_column, split_column
    parts = (records,) if isinstance(records, str) else tuple(records)
    summary = preparation.prepare(
        captions=_paths(captions),
        out=location(out),
        images=None if images is None else user_path(images),
        features=_paths(features),
        boxes=_paths(boxes),
        feature_ids=feature_ids,
        extractor={"name": extractor, **settings},
        caption_options=CaptionOptions(encoding, *columns, parts, photo_lists),
        sentences=_paths(sentences),
        splits=SplitOptions(*held_out, val_fraction, test_fraction, seed, train_on_unchecked),
        keep_photos=not no_photos,
        facts=facts if isinstance(facts, bool) else user_path(facts),
    )
    return str(summary)


def audit(
    data: Location, output: Location, *, base: Location | None = None
) -> list[dict[str, Any]]:
    """Writes a data set's pairs to the CSV file `output`, the worst first, and returns the rows.

    The arguments are the flags of `dgcn audit`.
    """
    from dgcn_jax.auditing import job

    _set_up()
    return job.audit(location(data), user_path(output), location(base) if base else None)


def train(
    config: Location | None = None,
    *,
    data: Location | None = None,
    workdir: Location | None = None,
    variant: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    callback: Callable[[dict[str, Any]], object] | None = None,
) -> dict[str, Any]:
    """Trains, exports and scores, or resumes doing so. Returns what `results.json` holds.

    `config` is a file or a shipped name with an optional preset, such as "dual_gcn:small".
    With none, `data` and the kind of device choose it. With no `data` either, it trains on the
    built-in scenes. `overrides` sets fields by their dotted names, such as {"train.epochs": 3}.
    `callback` gets each new line of `metrics.jsonl` as a dictionary and, after a validation, a few
    captions as its "samples".
    """
    from dgcn_jax.config.settings import Settings
    from dgcn_jax.experiment import pipeline, selection

    _set_up()
    if not (callback is None or callable(callback)):
        raise DgcnError(f"callback must be a function of one dictionary, not {callback!r:.80}.")
    given = {**(overrides or {}), **({"data.dir": data} if data else {})}
    settings = Settings.of(location(config or "dual_gcn"), given)
    if not config and settings.values["data.dir"]:
        config, workdir = selection.choose(settings, location(workdir) if workdir else None)
        settings = Settings.of(config, given)
    folder = location(workdir or settings.default_workdir(variant))
    return pipeline.train(settings, folder, variant, callback).summary


def evaluate(
    model: "Location | Sequence[Location] | Captioner",
    data: Location,
    *,
    split: str | None = None,
    meteor: bool = False,
    save_captions: Location | None = None,
    per_image: Location | None = None,
) -> dict[str, Any]:
    """Scores a model on a split of a data set, by default `test` if there is one.

    Returns the scores with their intervals, checks and warnings and, as "per_image", a record for
    each image, the worst first. For another search than the model's own, give a `Captioner`.
    """
    from dgcn_jax.api.captioner import Captioner
    from dgcn_jax.evaluation.assessment import assess, details

    _set_up()
    captioner = model if isinstance(model, Captioner) else Captioner.load(model)
    found = assess(
        captioner._captioner,
        location(data),
        split,
        "both" if meteor else "none",
        user_path(save_captions) if save_captions else None,
        user_path(per_image) if per_image else None,
    )
    for warning in found.warnings:
        log.warning(warning)
    return details(found)


def compare(
    runs: Location | Iterable[Location],
    *,
    split: str | None = None,
    metric: str = "CIDEr",
    data: Location | None = None,
) -> "Comparison":
    """Finished runs side by side, against the first. The arguments are `dgcn compare`'s flags."""
    from dgcn_jax.experiment import comparison

    _set_up()
    return comparison.compare(locations(runs), split, metric, location(data) if data else None)


def score(
    captions: Sequence[str], references: Sequence[Sequence[str]], *, meteor: bool = False
) -> dict[str, float]:
    """BLEU-1 to BLEU-4, ROUGE-L and CIDEr (x 100) of one caption for each image's references.

    With `meteor`, also each METEOR that can be computed. The official one starts Java.
    """
    from dgcn_jax.metrics.scores import Scorer
    from dgcn_jax.readers.captions.merging import check_length

    _set_up()
    if isinstance(captions, str | Mapping) or isinstance(references, Mapping):
        raise DgcnError("Give a list of captions, and a list of each one's references.")
    for number, group in itertools.chain(enumerate(zip(captions)), enumerate(references)):
        for text in group if isinstance(group, Iterable) else ():
            if isinstance(text, str):  # The scorer refuses anything else.
                check_length(text, f"Image {number}")
    if len(references) == 1:
        log.warning("CIDEr is degenerate on a single image: it is always 0.")
    scores = Scorer(references).score(captions, "both" if meteor else "none")
    for name, reason in scores.absent.items():
        log.warning(f"No {name}: {reason}")
    return scores.corpus

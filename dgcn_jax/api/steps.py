"""The commands as functions."""

import functools
import inspect
import itertools
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from dgcn_jax.errors import DgcnError
from dgcn_jax.options import AuditOptions, CompareOptions, PrepareOptions
from dgcn_jax.runtime.messages import show_messages
from dgcn_jax.runtime.process import keep_compilations
from dgcn_jax.storage.files import Location, location, user_path

if TYPE_CHECKING:
    from dgcn_jax.api.captioner import Captioner
    from dgcn_jax.experiment.tables import Comparison

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")


def _set_up() -> None:
    """As the command does when it starts."""
    show_messages()
    keep_compilations()


def _taking(options: type[T]) -> Callable[[Callable[[T], R]], Callable[..., R]]:
    """Gives a function of `options` their fields as its own arguments."""

    def decorate(job: Callable[[T], R]) -> Callable[..., R]:
        @functools.wraps(job)
        def call(*arguments: Any, **keywords: Any) -> R:
            _set_up()
            return job(options(*arguments, **keywords))

        fields = list(inspect.signature(options).parameters.values())
        vars(call)["__signature__"] = inspect.signature(job).replace(parameters=fields)
        return call

    return decorate


@_taking(PrepareOptions)
def prepare(options: PrepareOptions) -> str:
    """Writes or updates the data set `out`, and returns its summary.

    The arguments are the flags of `dgcn prepare`. Give `images`, a folder of photos, or `features`,
    unless the photos come with the captions. For `sentences` alone, `captions` is [].
    `facts` is a table, or False for none.
    """
    from dgcn_jax.preparation import prepare as preparation

    return str(preparation.prepare(options))


@_taking(AuditOptions)
def audit(options: AuditOptions) -> list[dict[str, Any]]:
    """Writes a data set's pairs to the CSV file `output`, the worst first, and returns the rows.

    The arguments are the flags of `dgcn audit`.
    """
    from dgcn_jax.auditing import job

    return job.audit(options)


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
    With none, `data` chooses it. With no `data` either, it trains on the built-in scenes.
    `overrides` sets fields by their dotted names, such as {"train.epochs": 3}.
    `callback` gets each new line of `metrics.jsonl` as a dictionary and, after a validation, a few
    captions as its "samples".

    `results["how"]["scores_of"]` names the folder of the model that each split's scores are of.
    That is not `model` for a val split which the exported model went on to learn from.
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
    It refuses to score a model on the val images that it went on to learn from.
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


@_taking(CompareOptions)
def compare(options: CompareOptions) -> "Comparison":
    """Finished runs side by side, against the first. The arguments are `dgcn compare`'s flags."""
    from dgcn_jax.experiment import comparison

    return comparison.compare(options)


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

"""The scores of a run's phases beside two baselines, and `results.json`."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.captioning.variety import IN_TRAINING
from dgcn_jax.config.schema import Config
from dgcn_jax.data.store import Dataset
from dgcn_jax.decoding.consensus import Frequencies
from dgcn_jax.evaluation.split import Evaluation, coco_results, evaluate, explain_absent_scores
from dgcn_jax.metrics.scores import Scorer
from dgcn_jax.runtime import hosts
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.saved.finished_run import write_references
from dgcn_jax.storage.files import write_json
from dgcn_jax.text.subwords import hashed
from dgcn_jax.text.tokenizer import tokenize
from dgcn_jax.training.setup import Setup
from dgcn_jax.values import PHASES, SPLITS

NEAREST, CONSTANT = "nearest training photo's caption", "best constant caption"
CANDIDATES, SAMPLE = 300, 1500
FEW_IMAGES = 100
RETRAINED = "retrained"


class Baselines:
    """Two ways to caption with no model. One that cannot beat them has learned nothing of use."""

    def __init__(self, dataset: Dataset, texts: Sequence[str]) -> None:
        """`texts` are all that the model learned from."""
        self._dataset, self._texts = dataset, texts

    @functools.cached_property
    def _constant(self) -> str:
        """Chosen on a sample of the training text, as the one most like the rest."""
        sample = self._texts[:: -(-len(self._texts) // SAMPLE)]
        words = [hashed(tokenize(text)) for text in sample]
        rows = np.arange(len(sample))[:: -(-len(sample) // CANDIDATES)]
        frequencies = Frequencies.count([[one] for one in words])
        cider = frequencies.cider([*(words[row] for row in rows), *words], len(rows))
        cider[np.arange(len(rows)), rows] = 0
        return sample[rows[cider.sum(axis=1).argmax()]]

    def compared(self, found: Evaluation, split: str) -> Evaluation:
        examples, indices = self._dataset.examples, self._dataset.split(split)
        if len(indices) < 2:  # CIDEr means nothing on one image.
            return found
        nearest = self._dataset.nodes(by_embedding=True)[1][indices]
        captions = {NEAREST: [examples[rows[0]].captions[0] for rows in nearest if len(rows)]}
        captions[CONSTANT] = [self._constant] * len(indices)
        scorer = Scorer([example.captions for example in found.examples])
        scores = {name: scorer.cider(texts) for name, texts in captions.items() if texts}
        own, warnings = found.scores.corpus["CIDEr"], list(found.warnings)
        better = [f"the {name} ({cider:.1f})" for name, cider in scores.items() if cider >= own]
        if better and not found.scores.are_few:
            low, high = found.scores.intervals()["CIDEr"]
            noise = f", 95% interval {low:.1f} to {high:.1f}" * (len(indices) < FEW_IMAGES)
            warnings.append(
                f"The model (CIDEr {own:.1f}{noise}) does not beat {' or '.join(better)}. "
                f"{IN_TRAINING}"
            )
        return dataclasses.replace(found, baselines=scores, warnings=warnings)


class Recipe(NamedTuple):
    """How to train a model again with no validation."""

    config: Config
    spans: Mapping[str, int]
    """For each phase that led to it, the curriculum's stages and the epochs up to its best."""


@dataclasses.dataclass
class Result:
    """The model that one phase of training left, and how it does on each held-out split."""

    model: TrainedModel
    step: int
    """The model's, among the `steps` that the phase took."""
    steps: int
    validation: float
    """The CIDEr that chose it."""
    splits: dict[str, Evaluation] = dataclasses.field(default_factory=dict)
    recipe: Recipe | None = None
    counts: Mapping[str, int] = dataclasses.field(default_factory=dict)
    """Of what it learned from, as `results.json` names them."""

    @property
    def name(self) -> str:
        learned = self.model.learned_val
        return RETRAINED if learned and learned.scored_model else self.model.phase


@dataclasses.dataclass(frozen=True)
class Run:
    config: Config
    phases: Sequence[Result]
    chosen: Result
    """By validation. The export is that, or that retrained."""
    scores: Mapping[str, Evaluation]
    """For each split, the export's or, if it learned from that split, the chosen model's."""
    summary: dict[str, Any]
    """What `results.json` holds."""


def score(setup: Setup, results: Sequence[Result]) -> None:
    """All on the same images, unless a run of their own has done so. Each host takes its share."""
    used, is_leader = setup.data.dataset, hosts.is_leader()
    dataset = used.moving(used.whole.split("train"), "train")  # A candidate may have seen them all.
    meteor = "both" if setup.config.log.meteor and is_leader else "none"
    baselines = Baselines(dataset, setup.data.texts)
    for result in results:
        known, result.splits, captioner = result.splits, {}, None
        for split in ("test",) if result.name == RETRAINED else ("val", "test"):
            if not (examples := [dataset.examples[index] for index in dataset.split(split)]):
                continue
            if (found := known.get(split)) is None or found.examples != examples:
                captioner = captioner or RegionCaptioner([result.model], setup.generator)
                found = evaluate(captioner, dataset, split, meteor, advice=IN_TRAINING)
                found = baselines.compared(found, split)
            notes = list(found.notes)
            if len(examples) == setup.config.data.scored_images < len(used.whole.split(split)):
                notes.append(
                    f"These are {len(examples):,} of the {len(used.whole.split(split)):,} {split} "
                    "images, evenly spread. dgcn evaluate scores them all."
                )
            result.splits[split] = dataclasses.replace(found, notes=[*dict.fromkeys(notes)])


def _run_scores(chosen: Result, export: Result) -> dict[str, Evaluation]:
    scores = chosen.splits | export.splits
    if export is not chosen:
        note = (
            f"The val scores are of model-{chosen.name}/ in the run, which never saw those images. "
            "The exported model was then trained in the same way on train and val together."
        )
        scores["val"] = dataclasses.replace(scores["val"], notes=[note, *scores["val"].notes])
    return scores


def write_results(
    setup: Setup,
    results: Sequence[Result],
    chosen: Result,
    export: Result,
    before_after: dict[str, Any] | None,
    workdir: Path,
) -> Run:
    dataset, scores = setup.data.dataset, _run_scores(chosen, export)
    scored = {split: export if split in export.splits else chosen for split in scores}
    for split, kind in itertools.product(SPLITS, PHASES):
        (workdir / f"captions-{split}-{kind}.json").unlink(missing_ok=True)
    for result in results:
        for split, found in result.splits.items():
            suffix = "" if result is scored[split] else f"-{result.name}"
            records = coco_results(found.examples, found.captions)
            write_json(workdir / f"captions-{split}{suffix}.json", records)
    explain_absent_scores(found for result in results for found in result.splits.values())
    for split, found in scores.items():
        write_references(workdir, split, found.examples)

    config, model = setup.config, export.model
    how = {
        "data": config.data.dir or "the built-in scenes",
        "data_fingerprint": dataset.fingerprint,
        "features": str(model.source if model.definition.tuned else model.features_from)
        + ", under DETR's boxes" * bool(model.definition.detector),
        "images": {split: len(found.examples) for split, found in chosen.splits.items()},
        "stage": model.phase,
        "scores_of": {s: "model" if x is export else f"model-{x.name}" for s, x in scored.items()},
        "notes": {split: list(found.notes) for split, found in scores.items()},
        "val_images_learned": model.learned_val.images if model.learned_val else 0,
        "curriculum": config.curriculum.schedule,
        "init_from": config.init_from,
        "search": str(model.decode),
        "beam": model.decode.beam,
        "length_penalty": model.decode.length_penalty,
        "no_repeat": model.decode.no_repeat,
        "tokenizer": model.tokenizer.kind,
        "max_words": model.limit.words,
        **(export.counts or results[0].counts),
        "seed": config.seed,
        "devices": str(setup.mesh),
        "precision": str(setup.architecture.dtype),
    }
    stages = {result.name: _details(result) for result in results}
    summary = {**_scores(scores), "how": how, "stages": stages}
    summary |= {"before_after": before_after} if before_after else {}
    write_json(workdir / "results.json", summary)
    return Run(config, results, chosen, scores, summary)


def _scores(splits: Mapping[str, Evaluation]) -> dict[str, Any]:
    return {split: found.scores.corpus for split, found in splits.items()}


def _details(result: Result) -> dict[str, Any]:
    splits = result.splits.items()
    return {
        **_scores(result.splits),
        "training_images": result.counts.get("training_images", 0),
        "step": result.step,
        "steps": result.steps,
        "intervals": {split: found.scores.intervals() for split, found in splits},
        "checks": {split: found.checks for split, found in splits},
        "baselines": {split: found.baselines for split, found in splits},
        "warnings": {split: list(found.warnings) for split, found in splits},
        "absent": {split: found.scores.absent for split, found in splits},
    }

"""The scores of a run's phases, and `results.json`."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.config.schema import Config
from dgcn_jax.evaluation.split import Evaluation, coco_results, evaluate, explain_absent_scores
from dgcn_jax.experiment.baselines import Baselines
from dgcn_jax.runtime import hosts
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.saved.finished_run import write_references
from dgcn_jax.storage.files import write_json
from dgcn_jax.training.setup import Setup
from dgcn_jax.values import PHASES, SPLITS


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


@dataclasses.dataclass(frozen=True)
class Run:
    config: Config
    phases: Sequence[Result]
    chosen: Result
    summary: dict[str, Any]
    """What `results.json` holds."""


def score(setup: Setup, results: Sequence[Result]) -> None:
    """Those that a run of their own has not scored. Every host captions its share."""
    dataset, is_leader = setup.data.dataset, hosts.is_leader()
    meteor = "both" if setup.config.log.meteor and is_leader else "none"
    baselines = Baselines(dataset, setup.data.texts)
    for result in (result for result in results if not result.splits):
        captioner = RegionCaptioner([result.model], setup.generator)
        for split in (split for split in ("val", "test") if len(dataset.split(split))):
            found = evaluate(captioner, dataset, split, meteor)
            result.splits[split] = baselines.compared(found, split)


def write_results(setup: Setup, results: Sequence[Result], chosen: Result, workdir: Path) -> Run:
    dataset = setup.data.dataset
    for split, kind in itertools.product(SPLITS, PHASES):
        (workdir / f"captions-{split}-{kind}.json").unlink(missing_ok=True)
    for result in results:
        suffix = "" if result is chosen else f"-{result.model.phase}"
        for split, found in result.splits.items():
            records = coco_results(found.examples, found.captions)
            write_json(workdir / f"captions-{split}{suffix}.json", records)
    explain_absent_scores(found for result in results for found in result.splits.values())
    for split, found in chosen.splits.items():
        write_references(workdir, split, found.examples)

    config, model = setup.config, chosen.model
    how = {
        "data": config.data.dir or "the built-in scenes",
        "data_fingerprint": dataset.fingerprint,
        "features": str(model.source if model.definition.tuned else model.features_from),
        "images": {split: len(found.examples) for split, found in chosen.splits.items()},
        "stage": model.phase,
        "curriculum": config.curriculum.schedule,
        "init_from": config.init_from,
        "search": str(model.decode),
        "beam": model.decode.beam,
        "length_penalty": model.decode.length_penalty,
        "no_repeat": model.decode.no_repeat,
        "tokenizer": model.tokenizer.kind,
        "max_words": model.limit.words,
        "training_images": len(setup.data.images),
        "training_captions": len(setup.data.texts),
        "captions_cut": setup.data.texts_cut,
        "seed": config.seed,
        "devices": str(setup.mesh),
        "precision": str(setup.architecture.dtype),
    }
    stages = {result.model.phase: _details(result) for result in results}
    summary = {**_scores(chosen), "how": how, "stages": stages}
    write_json(workdir / "results.json", summary)
    return Run(config, results, chosen, summary)


def _scores(result: Result) -> dict[str, Any]:
    return {split: found.scores.corpus for split, found in result.splits.items()}


def _details(result: Result) -> dict[str, Any]:
    splits = result.splits.items()
    return {
        **_scores(result),
        "step": result.step,
        "steps": result.steps,
        "intervals": {split: found.scores.intervals() for split, found in splits},
        "checks": {split: found.checks for split, found in splits},
        "baselines": {split: found.baselines for split, found in splits},
        "warnings": {split: list(found.warnings) for split, found in splits},
        "absent": {split: found.scores.absent for split, found in splits},
    }

"""A run's phases in order, each skipped once it is done."""

import contextlib
import copy
import dataclasses
import functools
import logging
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import cast

import numpy as np

from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.config.fitting import RECURRING, DataSummary
from dgcn_jax.config.schema import Config
from dgcn_jax.config.settings import Settings
from dgcn_jax.data.scenes import write_scenes
from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.evaluation.model_card import trained_card
from dgcn_jax.experiment.before_after import before_and_after
from dgcn_jax.experiment.parts import (
    device_limits,
    is_validated,
    learns_from_val,
    used_part,
    with_val_in_train,
)
from dgcn_jax.experiment.results import RETRAINED, Recipe, Result, Run, score, write_results
from dgcn_jax.experiment.selection import candidates, neighbour_cider, winner
from dgcn_jax.models.model import Model
from dgcn_jax.models.scratch import ScratchModel
from dgcn_jax.pretrained.model import PretrainedModel, find_base
from dgcn_jax.runtime import hosts
from dgcn_jax.runtime.workdir import header_of, holding, kept_subwords, record, refuse_other_run
from dgcn_jax.saved.export import TrainedModel, weights_digest
from dgcn_jax.saved.model_folder import model_location, write_card
from dgcn_jax.saved.training_record import LearnedVal, TrainingRecord, split_digest
from dgcn_jax.storage import upgrade
from dgcn_jax.storage.cloud import local_copy
from dgcn_jax.storage.files import Workdir
from dgcn_jax.training.checks import check_against_data
from dgcn_jax.training.data import TrainingData
from dgcn_jax.training.loop import Outcome, Phase, run_phase
from dgcn_jax.training.metrics import Callback
from dgcn_jax.training.phases.cross_review import difficulties
from dgcn_jax.training.phases.fine_tune import fine_tune_phase, load_resnet, set_resnet_apart
from dgcn_jax.training.phases.self_critical import self_critical_phase
from dgcn_jax.training.phases.sentences import sentence_phase
from dgcn_jax.training.phases.supervised import supervised_phase
from dgcn_jax.training.setup import Setup
from dgcn_jax.training.warm_start import refuse_misfit, warn_of_overlap
from dgcn_jax.values import PRETRAINED

log = logging.getLogger(__name__)


def users_data(settings: Settings) -> Dataset | None:
    """None for the built-in scenes, which are drawn once there is a folder to hold them."""
    location = settings.values["data.dir"]
    return Dataset(local_copy(location)) if location else None


def scenes(config: Config, folder: Path) -> Dataset:
    write_scenes(folder / ".scenes", config.data.scenes)
    return Dataset(folder / ".scenes")


def settled(settings: Settings, location: str, dataset: Dataset | None) -> Settings:
    """With the values that a run in `location` began with, fitted to its start and its data."""
    start = model_location(given) if (given := settings.values["init_from"]) else None
    model = header_of(start, "model.json") if start else None
    # Of a header that is no trained model's, loading it will say what is wrong.
    model = upgrade.model_header(model) if model and "model" in model else None
    fingerprint = dataset.fingerprint if dataset else None
    settings = settings.continuing(header_of(location), fingerprint).starting_from(model)
    if dataset is None:
        return settings
    learns = dataset.sentences and settings.values["sentences.epochs"]
    knows_sentences = bool(learns or (model or {}).get("sentences"))
    trained = TrainedModel.load(start) if start else None
    summary = DataSummary(
        len(dataset.split("train")),
        knows_sentences,
        is_validated=is_validated(settings.values, dataset, trained),
        neighbour_cider=neighbour_cider(dataset) if dataset.source.embeds else 0,
    )
    return settings.fitted_to(summary, device_limits(settings.values, dataset))


def load_start(config: Config) -> TrainedModel | None:
    start = config.init_from
    return TrainedModel.load(model_location(start)) if start else None


def _start_digest(config: Config, start: TrainedModel | None) -> str | None:
    """Of the weights that a run starts from, unless they are random."""
    if start:
        return weights_digest(start.params)
    return find_base(config.base).version if config.model.is_pretrained else None


def _tell_of_facts(dataset: Dataset, model: Model) -> None:
    if with_facts := sum(bool(one.facts) for one in dataset.examples):
        use = "They go unused, since only a pretrained decoder reads them."
        if model.takes_prompt:
            older = upgrade.about_facts(dataset.format_version)
            use = f"The model learns to write those that its captions use.{older}"
        log.info(f"The data set holds facts of {with_facts:,} photos. {use}")


@contextlib.contextmanager
def prepared(
    config: Config, preset: dict, location: str | Path, given: TrainingData | Dataset | None
) -> Iterator[tuple[Setup, Workdir]]:
    """Holds the work directory for a run that fits it and its data.

    It is `given` the user's data set, None for the built-in scenes, or what several runs share.
    """
    data = given if isinstance(given, TrainingData) else None
    dataset = given.dataset if isinstance(given, TrainingData) else given
    start = data.start if data else load_start(config)
    digest = _start_digest(config, start)
    with holding(str(location)) as workdir:
        refuse = functools.partial(refuse_other_run, workdir.path, str(location), config)
        if dataset is None:
            hosts.on_leader(lambda: refuse(None, digest))
            dataset = scenes(config, workdir.path)
        fingerprint = dataset.fingerprint
        hosts.refuse_disagreement(config, fingerprint, digest)
        hosts.on_leader(lambda: refuse(fingerprint, digest))
        dataset = used_part(dataset, config, start)
        check_against_data(config, dataset)
        if start:
            refuse_misfit(start, config, dataset)
            warn_of_overlap(start, dataset)
        # A copy, since a run may turn to the features of its tuned ResNet.
        own, kept = copy.copy(data), hosts.on_leader(lambda: kept_subwords(workdir.path))
        if captions := hosts.on_leader(lambda: upgrade.repaired_captions(workdir.path)):
            own, dataset = None, dataset.with_captions(captions)
        if own is None or kept not in (None, own.tokenizer.entries):
            own = TrainingData(dataset, config, start, kept)
        if not len(own.images) and not own.new_sentences:
            raise DgcnError(f"{config.init_from} has learned all that {dataset.folder} holds.")
        if dataset.sentences and not config.sentences.epochs and not config.model.is_pretrained:
            log.info("The data's sentences go unused, since config.sentences.epochs is 0.")
        _tell_of_facts(dataset, own.model)
        setup = Setup(config, own)
        subwords = own.tokenizer.entries if own.tokenizer.kind == "subwords" else None
        record(workdir.path, config, preset, fingerprint, digest, subwords)
        workdir.publish()
        weights = sum(np.prod(shape) for shape in setup.architecture.shapes.values())
        log.info(
            f"The model has {weights:,} weights, and runs in {setup.architecture.dtype} "
            f"on {setup.mesh}."
        )
        hosts.warn_of_unused_accelerator()
        yield setup, workdir
    hosts.collect([])  # No host leaves before the leader's last upload.


def train(
    settings: Settings, location: str, variant: str | None = None, callback: Callback | None = None
) -> Run:
    dataset = users_data(settings)
    own = settled(settings, location, dataset)
    with prepared(own.config(variant), own.recorded(), location, dataset) as (setup, workdir):

        def within(other: Settings, name: str) -> Run:
            row = variant if other.file == settings.file else None
            return train(other, str(workdir.path / name), row)

        return finish(setup, workdir, callback, candidates(settings, setup, within))


def finish(
    setup: Setup, workdir: Workdir, callback: Callback | None = None, others: Iterable[Result] = ()
) -> Run:
    """Trains, exports and scores. One of the `others` may take the place of its model."""
    config, dataset, phases = setup.config, setup.data.dataset, _Phases(setup, workdir, callback)
    phases.run()
    phases.chosen.model.save(workdir.path / "model")
    others = list(others)
    score(setup, results := [*phases.done, *others])
    chosen = winner(phases.chosen, others, bool(others) and neighbour_cider(dataset) > RECURRING)
    if (export := _retrained(setup, workdir, chosen)) is not chosen:
        score(setup, [export])
        results.append(export)
    siblings = dict(phases.saved)
    if export is not phases.chosen:
        kept = (one for one in (phases.chosen, chosen) if one is not export)
        siblings |= {workdir.path / f"model-{one.name}": one for one in kept}
        for folder, result in siblings.items():
            result.model.save(folder)
            (result.model.record or TrainingRecord()).save(workdir.path, folder.name)
        export.model.save(workdir.path / "model")
        (export.model.record or TrainingRecord()).save(workdir.path)
    base, compared = next((one for one in others if one.name == PRETRAINED), None), None
    if base:
        compared = before_and_after(setup, base, phases.chosen if chosen is base else chosen)
    run = write_results(setup, results, chosen, export, compared, workdir.path)
    write_card(workdir.path / "model", trained_card(export.model, dataset.whole, run.scores))
    for folder, result in siblings.items():
        write_card(folder, trained_card(result.model, dataset.whole, result.splits))
    if config.log.report and hosts.is_leader():
        from dgcn_jax.report.page import write_report  # Matplotlib is slow to import.

        captioner = RegionCaptioner([chosen.model], setup.generator)
        write_report(workdir.path, dataset.whole, captioner, workdir.location)
    return run


def _retrained(setup: Setup, workdir: Workdir, chosen: Result) -> Result:
    """The `chosen` model's recipe, on train and val together. Where that is not due, `chosen`."""
    dataset, recipe = setup.data.dataset, chosen.recipe
    is_due = learns_from_val(dataset, setup.config) and len(dataset.split("val"))
    if not (is_due and recipe and recipe.spans.get("cross-entropy")):
        return chosen
    folder = workdir.path / RETRAINED / f"{chosen.name}-{chosen.step}"
    for void in set(folder.parent.glob("*/config.json")) - {folder / "config.json"}:
        shutil.rmtree(void.parent)  # More epochs have since led to another choice.
    log.info("Training the chosen model again, up to its best epoch, on train and val together.")
    config, model = recipe.config, chosen.model.definition
    opened = model if isinstance(model, PretrainedModel) else None
    data = TrainingData(with_val_in_train(dataset), config, load_start(config), opened=opened)
    with prepared(config, {"name": "", "values": {}}, folder, data) as held:
        phases = _Phases(*held, None, recipe.spans)
        phases.run()
    learned = _learned_val(data.dataset, f"model-{chosen.name}")
    export = dataclasses.replace(phases.chosen.model, phase=chosen.name, learned_val=learned)
    return dataclasses.replace(phases.chosen, model=export)


def _learned_val(dataset: Dataset, scored_model: str = "") -> LearnedVal | None:
    """For a model that is trained on this view, if that has val images in its train split."""
    images = sum(dataset.examples[index].split == "train" for index in dataset.whole.split("val"))
    return LearnedVal(images, split_digest(dataset.whole, "val"), scored_model) if images else None


class _Phases:
    """Each phase starts from the best model so far, and takes its place unless it scores lower."""

    chosen: Result

    def __init__(
        self,
        setup: Setup,
        workdir: Workdir,
        callback: Callback | None,
        stops: Mapping[str, int] | None = None,
    ) -> None:
        """`stops` are the `Recipe.spans` of a model to train again."""
        self._setup, self._workdir, self._callback = setup, workdir, callback
        self._stops, self._spans = stops or {}, dict[str, int]()
        self._record = setup.data.record
        self.done: list[Result] = []
        self.saved: list[tuple[Path, Result]] = []

    def run(self) -> None:
        setup, workdir, config = self._setup, self._workdir, self._setup.config
        self._record.save(workdir.path)
        resnet = (
            load_resnet(setup) if config.fine_tune.epochs and self._takes("fine-tuning") else None
        )
        first = setup.first_params(0)
        if setup.data.new_sentences:
            outcome = self._run(sentence_phase(setup, first))
            first = first | outcome.params
            self._add("sentences", dataclasses.replace(outcome, params=first))
        if not len(setup.data.images):
            return
        reviews = config.curriculum.schedule != "none"
        difficulty = difficulties(setup, workdir, self._callback) if reviews else None
        outcome = self._run(supervised_phase(setup, difficulty, first))
        self._add("cross-entropy", outcome)
        origin = [self.chosen.step]

        # The tuned ResNet can be made again from the checkpoint.
        scratch = workdir.path.resolve() / ".tuned"
        if resnet:
            outcome = self._continue(fine_tune_phase(setup, resnet, outcome))
            params, folder = set_resnet_apart(resnet, outcome.params, scratch)
            model = cast(ScratchModel, setup.architecture.model)
            tuned = dataclasses.replace(model, tuned=folder)
            self._add("fine-tuning", dataclasses.replace(outcome, params=params), tuned)

        if config.self_critical.epochs and self._takes("self-critical"):
            start = self.chosen.model
            origin += [self.chosen.step] if start.definition.tuned else []
            phase = self_critical_phase(setup, start.params, tuple(origin))
            if start.definition.tuned:
                extract = functools.partial(setup.data.read_features, start.definition.features)
                phase = dataclasses.replace(phase, before=extract)
            self._add("self-critical", self._continue(phase), start.definition)

    def _takes(self, kind: str) -> bool:
        return not self._stops or bool(self._stops.get(kind))

    def _run(self, phase: Phase) -> Outcome:
        """One that stops early keeps its schedule, and so takes the steps that were validated."""
        kind = phase.name.kind
        phase = dataclasses.replace(phase, spans=phase.spans[: self._stops.get(kind)])
        outcome = run_phase(phase, self._workdir, self._setup.config, self._callback)
        self._spans[kind] = sum(span.end <= outcome.progress.best_step for span in phase.spans)
        return outcome

    def _continue(self, phase: Phase) -> Outcome:
        """Once more epochs have found a better start, the phase's work from the old one is void."""
        for folder in self._workdir.path.glob(f"checkpoints/{phase.name.kind}-*"):
            if folder.name != str(phase.name):
                shutil.rmtree(folder)
        return self._run(phase)

    def _add(self, kind: str, outcome: Outcome, definition: Model | None = None) -> None:
        setup, config, counts = self._setup, self._setup.config, self._setup.data.frequencies
        model = TrainedModel(
            definition=definition or setup.architecture.model,
            decode=setup.decode,
            limit=setup.data.limit,
            phase=kind,
            params=outcome.params,
            bank=setup.bank,
            record=self._record,
            learned_val=None if kind == "sentences" else _learned_val(setup.data.dataset),
            precision="float32" if config.devices.precision == "float32" else "auto",
            grounding=setup.grounding,
            frequencies=counts if config.model.word_neighbours_used else counts.of_words(),
        )
        progress = outcome.progress
        result = Result(model, progress.best_step, progress.step, progress.best_score or 0)
        later = config.fine_tune.epochs or config.self_critical.epochs or setup.data.new_sentences
        if later and kind == "cross-entropy" and config.train.chosen_by == "loss":
            found = setup.validate(outcome.params)  # Phases are compared by CIDEr.
            result.validation = found.cider if found else 0
        before = self.chosen.recipe.spans if self.done and self.chosen.recipe else {}
        result.recipe = Recipe(config, {**before, kind: self._spans[kind]})
        result.counts = {
            "training_images": len(setup.data.images),
            "training_captions": len(setup.data.texts),
            "captions_cut": setup.data.texts_cut,
        }
        if not self.done or result.validation >= self.chosen.validation:
            self.chosen = result
        else:
            log.info(f"The {kind} stage lowered validation CIDEr, so model/ is from before it.")
        self.done.append(result)
        if later and len(setup.data.images):
            model.save(folder := self._workdir.path / f"model-{kind}")
            self.saved.append((folder, result))

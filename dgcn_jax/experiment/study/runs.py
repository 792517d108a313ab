"""A study's runs, and its table. Each run is an ordinary work directory, and resumes as one."""

import dataclasses
import logging
import operator
import shutil
from collections.abc import Sequence
from pathlib import Path

from dgcn_jax.config.schema import Config, CurriculumConfig
from dgcn_jax.config.settings import Settings
from dgcn_jax.config.variants import DEFAULTS, Table, find_variant
from dgcn_jax.errors import DgcnError
from dgcn_jax.experiment.comparison import Scored
from dgcn_jax.experiment.parts import used_part
from dgcn_jax.experiment.pipeline import finish, load_start, prepared, scenes, settled, users_data
from dgcn_jax.experiment.study.rows import Row
from dgcn_jax.runtime.workdir import changed_settings, is_finished
from dgcn_jax.saved.finished_run import FinishedRun
from dgcn_jax.storage.files import exclusive, read_versioned, replacing, write_json, write_text
from dgcn_jax.training.checks import check_against_data
from dgcn_jax.training.data import TrainingData
from dgcn_jax.training.phases.cross_review import REVIEWS, difficulties

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
ENDINGS = {"markdown": ".md", "csv": ".csv", "latex": ".tex"}


def _for_study(config: Config, row: Row) -> Config:
    """Rows with and without the curriculum see as many captions, and val stays held out."""
    within = row.changes.get("curriculum.within_epochs", True)
    curriculum = dataclasses.replace(config.curriculum, within_epochs=within)
    return dataclasses.replace(config, curriculum=curriculum, retrain=False)


class Runs:
    def __init__(self, settings: Settings, folder: Path) -> None:
        begun = min(folder.glob("r*/*/seed-*/config.json"), default=folder / "config.json")
        dataset = users_data(settings)
        self._settings, self._folder = settled(settings, str(begun.parent), dataset), folder
        self.base = _for_study(self._settings.config(), Row(""))
        self.dataset = dataset or scenes(self.base, folder)
        self._shared: tuple[object, TrainingData] | None = None

    def _data(self, config: Config) -> TrainingData:
        """The last run's, if this one reads and tokenizes as that did."""
        own = config.model
        model = own.is_pretrained, config.base, own.tower, own.takes_objects
        data = config.data, bool(config.sentences.epochs), config.train.validation_images
        key = model, data, config.input
        if self._shared is None or self._shared[0] != key:
            start = load_start(config)
            self._shared = key, TrainingData(used_part(self.dataset, config, start), config, start)
        return self._shared[1]

    def _config(self, row: Row) -> Config:
        config = _for_study(self._settings.overriding(row.changes).config(row.variant), row)
        spec = self.dataset.source.extractor
        if spec and config.model.grid == spec.grid:  # Pooling to the data's own grid does nothing.
            config = dataclasses.replace(config, model=dataclasses.replace(config.model, grid=0))
        return config

    def workdir(self, row: Row, seed: int) -> Path:
        """The papers' rows that are one model share their runs."""
        name = row.folder
        if row.is_published:
            name = find_variant(self.base.model.encoder, row.name).name
            usual = DEFAULTS.get(name)
            if usual and self._config(row) == self._config(Row(usual, usual)):
                name = usual
        return self._folder / "runs" / name / f"seed-{seed}"

    def check(self, rows: Sequence[Row], seeds: Sequence[int]) -> None:
        """Refuses a row that cannot run before any has begun."""
        own: dict[Config, str] = {}
        for row in rows:
            try:
                check_against_data(config := self._config(row), self.dataset)
            except DgcnError as error:
                remedy = ", which `rows` can leave out" * row.is_published
                raise DgcnError(f"Cannot run {row.name}{remedy}.", *error.args) from None
            for seed in seeds:
                folder = self.workdir(row, seed)
                if changes := changed_settings(folder, dataclasses.replace(config, seed=seed)):
                    raise DgcnError(
                        f"{folder} belongs to another run: {'; '.join(changes)}. "
                        f"Give the row {row.name} a new name, or the study another `workdir`."
                    )
            if not row.variant and own.setdefault(config, row.name) != row.name:
                raise DgcnError(
                    f"The rows {own[config]} and {row.name} have the same settings. A setting of "
                    "the config holds for all rows: give a row's own as `row=NAME FIELD=VALUE`."
                )

    def _shares_reviews(self, row: Config) -> bool:
        """A row that changes the tokens, or how pairs are rated, rates them itself."""
        how = operator.attrgetter(
            "data",
            "curriculum.metric",
            "curriculum.review_epochs",
            "curriculum.review_batch_images",
        )
        return row.curriculum.schedule != "none" and how(row) == how(self.base)

    def _reviews(self, row: Config) -> Path:
        """Difficulty belongs to the data, so the config's own model rates it for every row."""
        curriculum = dataclasses.replace(self.base.curriculum, folds=row.curriculum.folds)
        if curriculum.schedule == "none":
            curriculum = dataclasses.replace(curriculum, schedule=CurriculumConfig().schedule)
        config = dataclasses.replace(self.base, seed=row.seed, curriculum=curriculum)
        folder = self._folder / "reviews" / f"M{curriculum.folds}" / f"seed-{row.seed}"
        with prepared(config, self._settings.recorded(), folder, self._data(config)) as held:
            difficulties(*held)
        return folder / REVIEWS

    def finish(self, row: Row, seed: int) -> None:
        config, folder = dataclasses.replace(self._config(row), seed=seed), self.workdir(row, seed)
        if is_finished(folder, config, self.dataset.fingerprint):
            return
        log.info(f"Running {row.name} with seed {seed}, in {folder}.")
        with prepared(config, self._settings.recorded(), folder, self._data(config)) as held:
            if self._shares_reviews(config) and not (folder / REVIEWS).exists():
                with replacing(folder / REVIEWS) as scratch:
                    shutil.copyfile(self._reviews(config), scratch)
            finish(*held)


def run_study(
    settings: Settings,
    stem: Path,
    rows: Sequence[Row],
    paper: Table | None,
    seeds: int,
    split: str | None,
) -> str:
    """Writes the table to `stem`, in the study's folder, and returns it in Markdown.

    Seeds count up from the config's.
    """
    if seeds < 1:
        raise DgcnError("`seeds` must be 1 or more.")
    folder = stem.parent
    with exclusive(folder, "study.json", "workdir"):
        if (folder / "study.json").exists():
            read_versioned(folder / "study.json", FORMAT_VERSION)
        runs = Runs(settings, folder)
        every_seed = range(runs.base.seed, runs.base.seed + seeds)
        runs.check(rows, every_seed)
        dataset = runs.dataset
        split = split or ("test" if len(dataset.split("test")) else "val")
        if len(dataset.split(split)) < 2:
            raise DgcnError(
                f"A study needs two or more {split} images, and {dataset.folder} has fewer."
            )
        write_json(folder / "study.json", {"format_version": FORMAT_VERSION})
        for seed in every_seed:
            for row in rows:
                runs.finish(row, seed)

        groups = {
            row.name: [FinishedRun(str(runs.workdir(row, seed))) for seed in every_seed]
            for row in rows
        }
        baseline = paper.baseline if paper and paper.baseline in groups else rows[0].name
        comparison = Scored(groups, split, "CIDEr", dataset).comparison(
            "variant", baseline, settings=not all(row.is_published for row in rows), paper=paper
        )
        for format, ending in ENDINGS.items():
            write_text(stem.with_suffix(ending), comparison.table(format))
        return comparison.table("markdown")

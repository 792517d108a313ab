"""From a study's rows to its runs and its table."""

from collections.abc import Sequence
from pathlib import Path

from dgcn_jax.config.settings import Settings
from dgcn_jax.config.variants import Table
from dgcn_jax.errors import DgcnError
from dgcn_jax.experiment.comparison import Scored
from dgcn_jax.experiment.study.rows import Row
from dgcn_jax.experiment.study.runs import Runs
from dgcn_jax.saved.finished_run import FinishedRun
from dgcn_jax.storage.files import exclusive, read_versioned, write_json, write_text

FORMAT_VERSION = 1
ENDINGS = {"markdown": ".md", "csv": ".csv", "latex": ".tex"}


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

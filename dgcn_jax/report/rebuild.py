"""The report of a run that has finished."""

from dgcn_jax.captioning.loading import AnyCaptioner, load, with_attention
from dgcn_jax.data.scenes import write_scenes
from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.report.page import write_report
from dgcn_jax.runtime.workdir import holding
from dgcn_jax.saved.finished_run import FinishedRun
from dgcn_jax.storage.cloud import local_copy


def _is_descendant(dataset: Dataset, run: FinishedRun, captioner: AnyCaptioner) -> bool:
    """Whether it may be the run's data, since grown or edited: like features of like images."""
    held_out = {image for split in run.results["how"]["images"] for image in run.captions(split)}
    shares_images = not held_out or any(example.id in held_out for example in dataset.examples)
    return shares_images and any(map(dataset.source.matches, captioner.sources))


def rebuild_report(location: str, data: str | None, allow_import: bool) -> None:
    # Read first, since to hold a folder in a bucket is to stop the run that has it.
    run = FinishedRun(location)
    dataset = Dataset(local_copy(data)) if data else run.dataset if run.config.data.dir else None
    with holding(location) as workdir:
        if dataset is None:
            write_scenes(workdir.path / ".scenes", run.config.data.scenes)
            dataset = Dataset(workdir.path / ".scenes")
        captioner = with_attention(load(workdir.path / "model", allow_import=allow_import))
        if dataset.fingerprint != run.fingerprint and not _is_descendant(dataset, run, captioner):
            raise DgcnError(
                f"{dataset.folder} is not the data that this run had. Give that as `data`."
            )
        write_report(workdir.path, dataset, captioner, location)

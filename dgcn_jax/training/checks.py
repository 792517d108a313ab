"""The settings against the data, before any work is done."""

from dgcn_jax.config.schema import Config, ModelConfig
from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError


def unfit_for_pretrained(dataset: Dataset, needs_embeddings: bool = True) -> str | None:
    if not dataset.examples or not all(example.photo for example in dataset.examples):
        return "it keeps no photos"
    if needs_embeddings and not dataset.source.embeds:
        return "it lacks SigLIP's embeddings"
    return None


def needs_detector(model: ModelConfig, dataset: Dataset) -> bool:
    """Not where the regions are DETR's boxes as they are."""
    spec = dataset.source.extractor
    return model.takes_objects and (model.is_pretrained or not (spec and spec.regions))


def check_against_data(config: Config, dataset: Dataset) -> None:
    model, images = config.model, len(dataset.split("train"))
    if needs_detector(model, dataset):
        _check_detector(dataset)
    if not images and dataset.sentences and config.sentences.epochs:
        return
    if not images and dataset.sentences:
        raise DgcnError(
            f"{dataset.folder} has only sentences to train on. Use the small preset, or raise "
            "`config.sentences.epochs`."
        )
    if not images:
        raise DgcnError(f"{dataset.folder} has no training split.")
    if model.is_pretrained and (reason := unfit_for_pretrained(dataset, model.image_embedding)):
        raise DgcnError(
            f"The pretrained decoder cannot learn from {dataset.folder}, since {reason}. "
            "Prepare it again from the photos, or give `config=dual_gcn:small`."
        )
    if model.needs_boxes and not dataset.has_boxes:
        part, remedy = "The object graph", "object_input=features"
        if model.encoder != "dual_gcn":
            part, remedy = "config.model.box_positions", "box_positions=False"
        raise DgcnError(
            f"{part} needs boxes, and {dataset.folder} has images without them. "
            f"Set `config.model.{remedy}`, or prepare again with `boxes`."
        )
    if model.neighbours_used >= images:
        raise DgcnError(
            f"config.model.neighbours (K) is {model.neighbours}, and must be below the "
            f"{images} training images. Lower it, or set `config.model.image_input=features`."
        )
    if config.curriculum.schedule != "none" and config.curriculum.folds > images:
        raise DgcnError(
            f"config.curriculum.folds (M) is {config.curriculum.folds}, above the {images} "
            "training images. Lower it, or set `config.curriculum.schedule=none`."
        )
    spec = dataset.source.extractor
    if model.needs_grid and ((spec and spec.grid) or 0) < max(model.grid, 1):
        wanted = (
            f"config.model.grid={model.grid}" if model.grid else f"config.model.edges={model.edges}"
        )
        raise DgcnError(
            f"{wanted} needs a grid of cells, and the features are from {dataset.source}. "
            f"Prepare from photos with `grid={model.grid or 10}`."
        )
    if config.fine_tune.epochs:
        _check_fine_tuning(dataset)


def _check_detector(dataset: Dataset) -> None:
    if dataset.source.extractor is None:
        cause = f"the features are from {dataset.source}"
    elif not (cause := unfit_for_pretrained(dataset, needs_embeddings=False) or ""):
        return
    raise DgcnError(
        f"`config.model.regions=detr` cannot find objects in {dataset.folder}, since {cause}. "
        "Give `data` that was prepared from photos, without `no_photos`."
    )


def _check_fine_tuning(dataset: Dataset) -> None:
    spec, otherwise = dataset.source.extractor, "or set `config.fine_tune.epochs=0`."
    if spec is None or not spec.name.startswith("resnet"):
        raise DgcnError(
            f"Fine-tuning trains a ResNet, and the features are from {dataset.source}. "
            f"Prepare from photos with `extractor=resnet101` `grid=10`, {otherwise}"
        )
    if not all(example.photo for example in dataset.examples):
        raise DgcnError(
            f"Fine-tuning needs the photos, and {dataset.folder} keeps none. "
            f"Run `dgcn prepare` again without `no_photos`, {otherwise}"
        )

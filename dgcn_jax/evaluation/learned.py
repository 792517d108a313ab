"""A model that went on to learn from its validation images is never scored on them."""

from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.captioning.loading import AnyCaptioner
from dgcn_jax.data.store import UNUSED, Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.saved.training_record import UNKNOWN_VAL, learned_images


def without_learned(
    captioner: AnyCaptioner, dataset: Dataset, split: str
) -> tuple[Dataset, list[str]]:
    """The data set with only those images in `split` that can be scored, and warnings of that."""
    if split == "train" or not isinstance(captioner, RegionCaptioner):
        return dataset, []
    warnings = []
    for model in captioner.models:
        if not model.learned_val or not len(images := dataset.split(split)):
            continue
        learned = learned_images(model.record, model.learned_val, dataset, split)
        if len(learned) == len(images):
            sibling = model.learned_val.scored_model
            remedy = f"`model=RUN/{sibling}`, which never saw them, or " if sibling else ""
            raise DgcnError(
                f"The model learned from the {split} images of {dataset.folder}, so scores on them "
                f"would mean nothing. Give {remedy}other photos as `data`. To keep some photos "
                "from every model, prepare with `test_fraction=0.1` and train again."
            )
        if len(learned):
            dataset = dataset.moving(learned, UNUSED)
            warnings.append(
                f"The model learned from {len(learned):,} of the {len(images):,} {split} "
                "images, so the scores leave those out."
            )
        elif not model.record and split == "val":
            warnings.append(f"The model {UNKNOWN_VAL}")
    return dataset, warnings

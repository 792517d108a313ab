"""A model's captions that nobody has checked are no references, and are not trained on unasked."""

from collections.abc import Sequence

from dgcn_jax.errors import DgcnError
from dgcn_jax.records.record import MARK_FIELD
from dgcn_jax.values import CaptionedImage, Skipped

UNCHECKED = "a model's caption that nobody has checked"


def only_checked(
    images: Sequence[CaptionedImage], skipped: list[Skipped], advice: str = ""
) -> list[CaptionedImage]:
    """The others are added to `skipped`."""
    skipped += [Skipped(UNCHECKED, str(one.id), one.captions[0]) for one in images if one.unchecked]
    if not (checked := [image for image in images if not image.unchecked]):
        raise DgcnError(
            f"All {len(images):,} captions are a model's, and nobody has checked them. Check "
            "some with `dgcn review`, or edit those that are wrong. To accept one in an editor, "
            f"clear its cell in the column '{MARK_FIELD}', or add an empty line to its sidecar."
            f"{advice}"
        )
    return checked

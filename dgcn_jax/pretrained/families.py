"""The families of pretrained vision-language models, by their checkpoints' `model_type`."""

from collections.abc import Callable

from dgcn_jax.pretrained.family import Family
from dgcn_jax.pretrained.smolvlm import family as smolvlm
from dgcn_jax.pretrained.weights import Checkpoint

FAMILIES: dict[str, Callable[[Checkpoint], Family]] = {
    "idefics3": smolvlm.SmolVlm,
    "smolvlm": smolvlm.SmolVlm,
}
DEFAULT_NAME, DEFAULT_REVISION = smolvlm.NAME, smolvlm.REVISION


def family_of(checkpoint: Checkpoint) -> Family:
    model_type = checkpoint.config.get("model_type")
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        known = " or ".join(map(repr, FAMILIES))
        raise checkpoint.refusal(f"has the model_type {model_type!r}, not {known}")
    with checkpoint.reading_settings():
        return FAMILIES[model_type](checkpoint)

"""Opens either kind of model."""

from pathlib import Path
from typing import Any

from dgcn_jax.captioning.bank_model import BankCaptioner
from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.errors import DgcnError
from dgcn_jax.runtime.process import keep_compilations
from dgcn_jax.saved.model_folder import HEADER, SENTENCE_BANK, model_location
from dgcn_jax.storage.cloud import local_copy, peek

AnyCaptioner = RegionCaptioner | BankCaptioner


def load(
    *locations: str | Path,
    base: str | Path | None = None,
    allow_import: bool = False,
    lazy: bool = False,
    **search: Any,
) -> AnyCaptioner:
    """With no location, the pretrained `base`."""
    keep_compilations()
    folders = [model_location(str(one)) for one in locations]
    if len(folders) == 1 and SENTENCE_BANK.encode() in (peek(folders[0], HEADER) or b""):
        return BankCaptioner(local_copy(folders[0])).using(**search)
    return RegionCaptioner.load(*folders, base=base, allow_import=allow_import, lazy=lazy, **search)


def with_attention(captioner: AnyCaptioner) -> RegionCaptioner:
    if isinstance(captioner, BankCaptioner):
        raise DgcnError(
            "A model from `dgcn bank` attends to no regions, so it has none to explain."
        )
    return captioner

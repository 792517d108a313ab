"""Files from the model hub."""

import contextlib
import logging
from collections.abc import Iterable
from pathlib import Path

import huggingface_hub

from dgcn_jax.errors import DgcnError

log = logging.getLogger(__name__)

LARGE = 10**8
"""Bytes."""


def _announce(repo: str, name: str, revision: str | None) -> None:
    """If the hub cannot be asked, the download will say why."""
    with contextlib.suppress(Exception):
        if not huggingface_hub.try_to_load_from_cache(repo, name, revision=revision):
            url = huggingface_hub.hf_hub_url(repo, name, revision=revision)
            if (size := huggingface_hub.get_hf_file_metadata(url).size or 0) >= LARGE:
                log.info(f"Downloading {repo} ({size / 1e9:.1f} GB). That is needed only once.")


def fetch(repo: str, names: Iterable[str], revision: str | None, remedy: str) -> Path:
    """The folder in the hub's cache that now holds the files. It is named after their commit.

    They are asked for by name, since a mirror of the hub may serve files and no listing of them.
    """
    for name in names:
        if name.endswith(".safetensors"):
            _announce(repo, name, revision)
        try:
            file = huggingface_hub.hf_hub_download(repo, name, revision=revision)
        except Exception as error:  # The hub's client lets its HTTP library's errors through.
            at = f" at revision {revision}" if revision else ""
            raise DgcnError(
                f"{repo}: there is no such folder, and the model hub did not deliver its {name}"
                f"{at} ({type(error).__name__}).",
                remedy,
            ) from error
        folder = Path(file).parents[name.count("/")]
        revision = folder.name
    return folder

"""Files from the model hub."""

from collections.abc import Iterable
from pathlib import Path

import huggingface_hub

from dgcn_jax.errors import DgcnError


def fetch(repo: str, names: Iterable[str], revision: str | None, remedy: str) -> Path:
    """The folder in the hub's cache that now holds the files. It is named after their commit.

    They are asked for by name, since a mirror of the hub may serve files and no listing of them.
    """
    for name in names:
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

"""From what a user calls a model to its folder: a run, a model's folder, or a name on the hub."""

import logging
import re
from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.pretrained.hub import fetch
from dgcn_jax.saved.model_folder import read_model_header
from dgcn_jax.storage.cloud import peek

log = logging.getLogger(__name__)

_HUB_NAME = re.compile(r"(hf://)?(?P<repo>(?P<owner>\w[\w-]*)/\w[\w.-]*)(@(?P<at>\S+))?", re.ASCII)


def model_location(given: str) -> str:
    """A local or gs:// folder. A model on the hub is fetched into the hub's cache.

    A path that begins with a folder that is here is never sent to the hub, though mistyped.
    """
    name = _HUB_NAME.fullmatch(given)
    if name and (name[1] or not Path(name["owner"]).exists()):
        return str(_download(name["repo"], name["at"]))
    if given.startswith("hf://"):
        raise DgcnError(f"{given} is not a model. On the hub, one is named hf://OWNER/NAME.")
    is_run = not peek(given, "model.json") and peek(given, "model/model.json")
    return f"{given.rstrip('/')}/model" if is_run else given


def _download(repo: str, revision: str | None) -> Path:
    """Only the files that the header lists, all of one commit, which names their folder."""
    log.info(f"Looking for {repo} on the model hub.")
    remedy = "Check the path or the name and, for a private model, run `hf auth login`."
    folder = fetch(repo, ["model.json"], revision, remedy)
    header = read_model_header(folder, check_files=False)
    fetch(repo, header["files"], folder.name, remedy)
    log.info(f"Using {repo}@{folder.name}.")
    return folder

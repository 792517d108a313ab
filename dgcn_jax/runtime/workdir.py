"""The work directory: who holds it, and `config.json`, which ties it to one run."""

import contextlib
import dataclasses
import importlib.metadata
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dgcn_jax
from dgcn_jax.config.schema import Config, build, flat
from dgcn_jax.errors import DgcnError
from dgcn_jax.runtime import hosts
from dgcn_jax.storage import upgrade
from dgcn_jax.storage.checksums import json_digest
from dgcn_jax.storage.cloud import mirrored, peek
from dgcn_jax.storage.files import Workdir, exclusive, read_json, read_versioned, write_json
from dgcn_jax.storage.upgrade import FORMAT_VERSION

FREE_TO_CHANGE = (
    "data.dir",  # The fingerprint speaks for the data, wherever it lies.
    "init_from",  # And the digest for the model, or for the pretrained one.
    "base",
    "rivals",
    "model.graph_form",
    "model.word_neighbours",
    "train.patience",
    "fine_tune.patience",
    "curriculum.reviewers_at_once",
    "self_critical.patience",
    "decode.",
    "devices.",
    "input.",
    "log.",
)
FREE_TO_GROW: tuple[str, ...] = ("train.epochs", "fine_tune.epochs", "self_critical.epochs")
FREE_TO_GROW += ("train.decay_epochs", "self_critical.decay_epochs")
FINISHED_WORK = ("checkpoints/*/*", "checkpoints/*.safetensors", "model")
PACKAGES = (
    "jax",
    "flax",
    "optax",
    "orbax-checkpoint",
    "jraph",
    "tensorflow-datasets",
    "ml-collections",
    "nltk",
    "numpy",
)


@contextlib.contextmanager
def holding(location: str) -> Iterator[Workdir]:
    """The leader gets the folder to itself. What other hosts write is thrown away."""
    with contextlib.ExitStack() as stack:
        held = []

        def hold() -> None:
            held.append(Workdir(*stack.enter_context(mirrored(location)), location))
            stack.enter_context(exclusive(held[0].path, "config.json", "workdir"))

        hosts.on_leader(hold)
        yield held[0] if held else Workdir(Path(stack.enter_context(tempfile.TemporaryDirectory())))


def header_of(location: str, name: str = "config.json") -> dict[str, Any] | None:
    """The file that heads a run or a model, if it is ours. Opening the folder says why not."""
    text = hosts.on_leader(lambda: (peek(location, name) or b"").decode(errors="replace"))
    with contextlib.suppress(ValueError):
        header = json.loads(text)
        return header if isinstance(header, dict) and "format_version" in header else None
    return None


def recorded(workdir: Path) -> tuple[Config, str]:
    """The run's config, and its data's fingerprint."""
    stored = read_versioned(workdir / "config.json", FORMAT_VERSION)
    return build(Config, upgrade.run_config(stored)), stored["data_fingerprint"]


def is_finished(workdir: Path, config: Config, fingerprint: str) -> bool:
    """Whether the folder has the results of just these settings and this data."""
    return (workdir / "results.json").exists() and recorded(workdir) == (config, fingerprint)


def _binding_header(workdir: Path) -> dict[str, Any] | None:
    """`config.json`, once there is work that depends on it. One that is not ours is refused."""
    file = workdir / "config.json"
    header = read_versioned(file, FORMAT_VERSION) if file.exists() else None
    return header if any(any(workdir.glob(pattern)) for pattern in FINISHED_WORK) else None


def changed_settings(workdir: Path, config: Config) -> list[str]:
    """Those that would void the work in the folder."""
    if not _binding_header(workdir):
        return []
    before = flat(recorded(workdir)[0])
    free: tuple[str, ...] = FREE_TO_CHANGE
    for section, phase in (("fine_tune.", "fine-tuning"), ("self_critical.", "self-critical")):
        if not any(workdir.glob(f"checkpoints/{phase}-*/*")):
            free += (section,)
    return [
        f"config.{name} was {before.get(name)!r} and is now {value!r}"
        for name, value in flat(config).items()
        if value != before.get(name) and not name.startswith(free)
        if not (name in FREE_TO_GROW and value > before[name])
    ]


def refuse_other_run(
    workdir: Path, location: str, config: Config, fingerprint: str | None, start: str | None
) -> None:
    """Raises if the folder, which the user calls `location`, has work that this run would void."""
    if not (stored := _binding_header(workdir)):
        return
    differences = changed_settings(workdir, config)
    if fingerprint not in (None, stored["data_fingerprint"]):
        was = stored["config"]["data"]["dir"] or "the built-in scenes"
        differences.append(f"the data differs from what {was} held (features, captions or splits)")
    if start != stored["init_from_digest"]:
        was = stored["config"]["init_from"] or "scratch"
        differences.append(f"it started from {was}, with other weights than these")
    if differences:
        onward = f" To train on from its model, add `config.init_from={location}/model`."
        raise DgcnError(
            f"{location} belongs to another run: {'; '.join(differences)}. "
            f"Nothing was changed. Give another `workdir`.{onward * (workdir / 'model').is_dir()}"
        )


def kept_subwords(workdir: Path) -> list[str] | None:
    """Those that the checkpoints were trained with. Another `tokenizers` might learn others."""
    file, header = workdir / "subwords.json", _binding_header(workdir)
    if not (header and file.exists()):
        return None
    subwords = read_json(file)
    if header.get("subwords_digest") not in (None, json_digest(subwords)):
        raise DgcnError(f"{file} is damaged or was edited. Copy it again, or give a new `workdir`.")
    return subwords


def record(
    workdir: Path,
    config: Config,
    preset: dict,
    fingerprint: str,
    start: str | None,
    subwords: list[str] | None,
) -> None:
    """A rerun withdraws the results, so that those in a folder are always its config's."""
    (workdir / "results.json").unlink(missing_ok=True)
    versions = {name: importlib.metadata.version(name) for name in PACKAGES}
    header = {
        "format_version": FORMAT_VERSION,
        "config": dataclasses.asdict(config),
        "preset": preset,
        "data_fingerprint": fingerprint,
        "init_from_digest": start,
        "subwords_digest": subwords and json_digest(subwords),
        "versions": {"dgcn_jax": dgcn_jax.__version__, **versions},
    }
    write_json(workdir / "config.json", header)
    if subwords:
        write_json(workdir / "subwords.json", subwords, indent=0)
    else:
        (workdir / "subwords.json").unlink(missing_ok=True)

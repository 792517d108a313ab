"""All that is known of earlier formats. Their files become today's as they are read."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from dgcn_jax.storage import checksums
from dgcn_jax.storage.arrays import read_arrays
from dgcn_jax.storage.checksums import CHECKSUM, json_digest
from dgcn_jax.storage.files import read_json
from dgcn_jax.values import PRETRAINED, ExtractorSpec

Header = Mapping[str, Any]
Arrays = dict[str, np.ndarray]

FORMAT_VERSION = 4
"""Of data sets, work directories and models alike."""
DECODER_ALIASES = {"smolvlm": PRETRAINED}
"""Format 3 named the pretrained decoder and its tower after the one family that it had."""
BASE_OF_FORMAT_3 = "HuggingFaceTB/SmolVLM-256M-Instruct@d039ab0d4b9311b617e8ffec1d06c8464364aeb3"
_FILES_OF_MODEL_1 = (
    "vocabulary.json",
    "training-ids.json",
    "weights.safetensors",
    "bank.safetensors",
)
_FILES_OF_RESNET = "config.json", "preprocessor_config.json", "model.safetensors"
_SIGLIP_FORMS = {
    "siglip": "float32",
    "siglip-global": "global",
    "siglip-pooled": "bfloat16",
    "siglip-8bit": "8bit",
}


def _renamed(fields: Mapping[str, Any], key: str) -> dict[str, Any]:
    return {name: DECODER_ALIASES.get(x, x) if name == key else x for name, x in fields.items()}


def extractor(source: Header) -> dict[str, Any] | None:
    """The fields of a source's extractor. Each form of SigLIP had a name of its own."""
    fields = source["extractor"]
    if not fields:
        return None
    if "form" in fields:
        return _renamed(fields, "name")
    fields = {"revision": source.get("revision"), **fields}
    if form := _SIGLIP_FORMS.get(fields["name"]):
        return fields | {"name": "siglip", "form": form}
    return fields


def data_origin(header: Header) -> list[object]:
    """What a data set's fingerprint holds of its source. It knew weights by their last name."""
    if "origin" in header:
        return header["origin"]
    if own := header["source"]["extractor"]:
        return [PurePath(own["weights"]).name, own["input_size"], own["grid"], own["regions"]]
    return [header["source"]["kind"]]


def same_weights(a: ExtractorSpec, b: ExtractorSpec) -> bool:
    """By what was recorded of them, where one has no digest, as before format 3."""
    if not (a.weights and b.weights):
        return a.is_local and b.is_local
    if a.is_local or b.is_local:
        return PurePath(a.weights).name == PurePath(b.weights).name
    return a.weights.lower() == b.weights.lower() and len({a.revision, b.revision} - {None}) < 2


def is_intact(header: Header, editable: Collection[str] = ()) -> bool:
    """Of a data set or a model. Format 1 had no checksums, and some data sets have a short one."""
    if CHECKSUM not in header:
        return "files" not in header and "checksums" not in str(header.get("tables"))
    content = {key: x for key, x in header.items() if key != CHECKSUM and key not in editable}
    return header[CHECKSUM] == json_digest(content) or checksums.checksum_holds(header, editable)


def names_tables_by_content(header: Header) -> bool:
    """Whether a data set's tables can be checked against their names, unlike format 1's."""
    return CHECKSUM in header


def shard_index(arrays: Arrays, found: np.ndarray) -> Arrays:
    """Format 1 listed no records' checksums, so those that were `found` in the shard hold."""
    return {"checksums": found} | arrays


def is_whole_copy(jpeg: bytes) -> bool:
    """Format 1's copies of photos end as JPEG does, with no checksum after that."""
    return jpeg.endswith(b"\xff\xd9")


def about_facts(data_version: int) -> str:
    """What to add to a message that a data set's facts will be learned."""
    if data_version > 3:
        return ""
    return (
        " Earlier releases took facts from the photos' metadata unasked: if you gave none, run "
        "`dgcn prepare` again, which leaves them out."
    )


def progress_file(checkpoint: Path) -> Path:
    """Format 1 had it at the top."""
    file = checkpoint / "progress" / "progress.json"
    return file if file.exists() else checkpoint / file.name


def results(stored: dict[str, Any]) -> dict[str, Any]:
    """A run's `results.json`. Format 1 knew only beam search, and up to 3 none was retrained."""
    absent = {"search": f"beam {stored['how']['beam']}", "notes": {}, "val_images_learned": 0}
    absent["scores_of"] = {split: "model" for split in ("val", "test") if split in stored}
    return stored | {"how": absent | stored["how"]}


def _former_base(header: Header) -> dict[str, str]:
    """The name of the checkpoint that a run's empty `base` meant, if that is no longer today's."""
    version = BASE_OF_FORMAT_3.partition("@")[2][:16]
    is_former = not header["config"].get("base") and header.get("init_from_digest") == version
    return {"base": BASE_OF_FORMAT_3} if is_former else {}


def _gave_all_facts(header: Header) -> bool:
    """Format 3 gave its pretrained decoder every fact, whether or not the captions used it."""
    return header["config"]["model"].get("decoder") in DECODER_ALIASES


def run_config(header: Header) -> dict[str, Any]:
    """The settings in a run's `config.json`. Any that it lacks have their defaults."""
    config = header["config"] | _former_base(header)
    data = {name: x for name, x in config["data"].items() if name != "repair"}
    data |= {"facts": "all"} if _gave_all_facts(header) else {}
    return config | {"data": data, "curriculum": {"counted_by": "steps"} | config["curriculum"]}


def repaired_captions(workdir: Path) -> dict[str, list[str]]:
    """By key, the captions that a run with `data.repair` began to train on in place of the own."""
    file = workdir / "repairs.json"
    return read_json(file) if file.exists() and any(workdir.glob("checkpoints/*/*")) else {}


def run_preset(header: Header, name: str) -> dict[str, Any]:
    """The preset that a run began with, for a config file whose own has this `name`.

    Up to format 3, a file that names none had the shipped preset that was nearest to it.
    """
    if header["format_version"] > 3:
        return header["preset"]
    preset = header["preset"] if header["format_version"] == 3 else _early_preset(header, name)
    values = _renamed(preset["values"], "model.decoder") | _former_base(header)
    values |= {"data.facts": "all"} if _gave_all_facts(header) else {}
    return preset | {"name": preset["name"] if name else "", "values": values}


def _early_preset(header: Header, name: str) -> dict[str, Any]:
    """Format 1 did not say which preset a run had, so it is taken to be `name`."""
    presets = read_json(Path(__file__).with_name("format-1-presets.json"))
    preset = header.get("preset", {"name": name, "values": presets.get(name, {})})
    values, config = {"curriculum.counted_by": "steps"} | preset["values"], header["config"]
    values["model.word_neighbours"] = 0  # With the preset's 16, a model held its training captions.
    for phase in ("train", "self_critical"):
        if config[phase]["epochs"] != config[phase].get("decay_epochs", 0):  # It did not follow.
            values[f"{phase}.epochs"] = config[phase]["epochs"]
    return preset | {"values": values}


def file_edits(defaults: Header, edits: Header, preset: Header, run: Header) -> dict[str, Any]:
    """What a config file that names no preset sets itself, in a `run` that recorded a `preset`.

    That need not be today's `defaults`. `edits` are where the file differs from those.
    """
    own = {field: x for field, x in defaults.items() if x == run.get(field)} | dict(edits)
    return {field: x for field, x in own.items() if x != preset.get(field)}


def model_header(header: dict[str, Any]) -> dict[str, Any]:
    """Format 1 listed no files, so theirs have None for a checksum."""
    if header.get("base"):
        model, base = _renamed(header["model"], "decoder"), _renamed(header["base"], "name")
        if header.get("capitals") is not None:  # It was given every fact that format 3 had.
            kinds = ["People", "Place", "Title", "Keywords"]
            header = header | {"facts": {"kinds": kinds, "checked": []}}
        return header | {"model": model, "base": base}
    if header["format_version"] > 2 or "model" not in header:
        return header
    tuned = [f"{header['tuned']}/{name}" for name in _FILES_OF_RESNET if header["tuned"]]
    return {
        "files": dict.fromkeys([*_FILES_OF_MODEL_1, *tuned]),
        "tokenizer": "words",
        "max_tokens": header["max_words"],
        "sentences": 0,
        "record": None,
        "base": None,
        **header,
    }


def model_capitals(folder: Path, header: Header) -> Arrays:
    """Format 3 had only their first tokens, in the header."""
    if header.get("capitals") is None:
        return read_arrays(folder / "capitals.safetensors")
    return {"words": np.zeros(0, np.int32), "tokens": np.array(header["capitals"], np.int32)}


def model_frequencies(folder: Path) -> Arrays:
    """Format 1 counted no words, so all weigh alike."""
    if (file := folder / "frequencies.safetensors").exists():
        return {name: x for name, x in read_arrays(file).items() if name != "captions"}
    return {"keys-1": np.zeros(0, np.int64), "idf-1": np.ones(1, np.float32)}


def model_record(folder: Path, header: Header, sketched: Callable[..., Arrays]) -> Arrays | None:
    """The training record, which lay in the model's folder. Format 1 listed the images by name."""
    if header["format_version"] > 2:
        return None
    if "training-images.safetensors" in header["files"]:
        arrays = read_arrays(folder / "training-images.safetensors")
    else:
        pooled = read_arrays(folder / "bank.safetensors")["pooled"]
        arrays = sketched(read_json(folder / "training-ids.json"), pooled if len(pooled) else None)
    counted = "frequencies.safetensors" in header["files"]
    captions = read_arrays(folder / "frequencies.safetensors").get("captions") if counted else None
    return arrays if captions is None else arrays | {"captions": captions}

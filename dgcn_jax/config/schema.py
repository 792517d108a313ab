"""A run's settings as frozen dataclasses. The defaults are near to `dual_gcn:paper`.

A default never changes, since it stands for the field in every stored file from before it.

Config files and flags edit an `ml_collections.ConfigDict` of the same shape, and `freeze` checks
it afterwards, so nothing is derived from a value that a flag may still override.
"""

import dataclasses
import difflib
import functools
import math
import numbers
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import ml_collections

from dgcn_jax.config.imported import declared_settings, is_imported
from dgcn_jax.errors import DgcnError
from dgcn_jax.storage.upgrade import DECODER_ALIASES
from dgcn_jax.values import PRETRAINED

STORED_NEIGHBOURS = 16
MOST_BEAMS = 100
"""A transformer's beams share a cache, so their attention grows with the square of their number."""
FREE_OF_WEIGHTS: tuple[str, ...] = ("dropout", "neighbours", "word_neighbours", "graph_form")
FREE_OF_WEIGHTS += ("tower", "prompt_gradient")
"""The fields of the model that may differ from those of a model that it starts from."""


def _number(default: float, low: float, below: float = math.inf) -> Any:
    return dataclasses.field(default=default, metadata={"range": (low, below)})


def _choice(default: str, *others: str) -> Any:
    return dataclasses.field(default=default, metadata={"choices": (default, *others)})


def _network(default: str, *others: str) -> Any:
    """One of ours, or the user's own as `package.module:Class`."""
    return dataclasses.field(default=default, metadata={"networks": (default, *others)})


@dataclasses.dataclass(frozen=True)
class DataConfig:
    dir: str = ""
    scenes: int = _number(0, 0)
    min_word_count: int = _number(5, 0)
    words: str = _choice("all", "alphabetic", "subwords")
    max_words: int = _number(20, 0, 513)
    train_images: int = _number(0, 0)
    scored_images: int = _number(0, 0)
    facts: str = _choice("used", "all")


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    encoder: str = _network("dual_gcn", "gated_graph")
    decoder: str = _network("transformer", "lstm", "gated_lstm", PRETRAINED, *DECODER_ALIASES)
    object_input: str = _choice("graph", "features", "none")
    image_input: str = _choice("graph", "features", "none")
    neighbours: int = _number(6, 1, STORED_NEIGHBOURS + 1)
    aggregation: str = _choice("mean", "sum")
    width: int = _number(512, 2)
    heads: int = _number(8, 1)
    feedforward: int = _number(2048, 1)
    embedding: int = _number(1000, 1)
    encoder_layers: int = _number(6, 0)
    decoder_layers: int = _number(6, 1)
    dropout: float = _number(0.1, 0, 1)
    edges: str = _choice("learned", "uniform", "grid4", "grid8", "flattened", "none")
    graph_steps: int = _number(4, 1, 65)
    raw_features: bool = False
    grid: int = _number(0, 0)
    box_positions: bool = False
    context_attention: bool = True
    attention_width: int = _number(256, 1)
    graph_form: str = _choice("dense", "message_passing")
    residual_graphs: bool = False
    image_embedding: bool = False
    word_neighbours: int = _number(0, 0, STORED_NEIGHBOURS + 1)
    tied_embeddings: bool = False
    adapter_rank: int = _number(8, 0, 257)
    tower: str = _choice("exact", "int8")
    prompt_gradient: bool = True
    regions: str = _choice("grid", "detr")
    label_weights: str = _choice("gains", "matrices")

    def __post_init__(self) -> None:
        object.__setattr__(self, "decoder", DECODER_ALIASES.get(self.decoder, self.decoder))

    @property
    def is_pretrained(self) -> bool:
        return self.decoder == PRETRAINED

    @property
    def neighbours_used(self) -> int:
        takes_them = self.encoder != "gated_graph" and self.image_input == "graph"
        return self.neighbours if takes_them else 0

    @property
    def imports(self) -> list[str]:
        return [name for name in (self.encoder, self.decoder) if is_imported(name)]

    @property
    def word_neighbours_used(self) -> int:
        """Their words come through the image graph, so a model without it has none."""
        return self.word_neighbours if self.neighbours_used else 0

    @property
    def takes_objects(self) -> bool:
        """A pretrained decoder reads its own tokens, so only its object graph can."""
        return self.regions == "detr" and (self.object_input == "graph" or not self.is_pretrained)

    @property
    def needs_boxes(self) -> bool:
        return self.object_input == "graph" if self.encoder == "dual_gcn" else self.box_positions

    @property
    def needs_grid(self) -> bool:
        return self.encoder == "gated_graph" and bool(self.grid or self.edges.startswith("grid"))


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    batch_images: int = _number(50, 1)
    epochs: int = _number(20, 1)
    patience: int = _number(5, 1)
    learning_rate: float = _number(3e-4, 0)
    projection_rate: float = _number(1.0, 0)
    warmup_epochs: float = _number(1.0, 0)
    decay_epochs: float = _number(20.0, 0)
    weight_decay: float = _number(0.0, 0)
    l2: float = _number(0.0, 0)
    clip_norm: float = _number(1.0, 1e-9)
    label_smoothing: float = _number(0.1, 0, 1)
    average_weights: bool = False
    chosen_by: str = _choice("cider", "loss")
    validation_beam: int = _number(1, 1)
    validation_images: int = _number(0, 0)
    shapes: int = _number(3, 1, 9)
    region_dropout: float = _number(0.0, 0, 1)
    feature_dropout: float = _number(0.0, 0, 1)
    unigram_bias: bool = False
    min_epoch_steps: int = _number(0, 0)
    side_by_side: bool = False


@dataclasses.dataclass(frozen=True)
class SentencesConfig:
    epochs: int = _number(0, 0)
    batch: int = _number(64, 1)
    learning_rate: float = _number(2e-3, 0)
    own_share: float = _number(0.5, 0, 1)
    noise: float = _number(0.5, 0)


@dataclasses.dataclass(frozen=True)
class CurriculumConfig:
    schedule: str = _choice("annealing", "literal", "none")
    folds: int = _number(8, 2)
    passes: int = _number(4, 1)
    within_epochs: bool = False
    counted_by: str = _choice("captions", "steps")
    shuffled: bool = False
    metric: str = _choice("bleu1+bleu4", "bleu1")
    review_epochs: int = _number(5, 1)
    review_batch_images: int = _number(50, 1)
    reviewers_at_once: int = _number(0, 0)


@dataclasses.dataclass(frozen=True)
class FineTuneConfig:
    epochs: int = _number(0, 0)
    patience: int = _number(10, 1)
    batch_images: int = _number(64, 1)
    learning_rate: float = _number(5e-4, 1e-12)
    cnn_learning_rate: float = _number(1e-5, 0)
    decay: float = _number(0.8, 1e-9)
    decay_epochs: int = _number(3, 1)


@dataclasses.dataclass(frozen=True)
class SelfCriticalConfig:
    epochs: int = _number(10, 0)
    patience: int = _number(5, 1)
    batch_images: int = _number(50, 1)
    samples: int = _number(5, 2, MOST_BEAMS + 1)
    temperature: float = _number(1.0, 0.01)
    learning_rate: float = _number(1e-5, 0)
    decay_epochs: float = _number(0.0, 0)
    repeat_penalty: float = _number(0.0, 0)


@dataclasses.dataclass(frozen=True)
class DecodeConfig:
    beam: int = _number(5, 1, MOST_BEAMS + 1)
    length_penalty: float = _number(0.0, 0)
    batch_images: int = _number(50, 1)
    search: str = _choice("beam", "consensus")
    samples: int = _number(48, 1, 1025)
    seed: int = _number(0, 0, 2**31)
    no_repeat: int = _number(0, -1, 1024)
    plain_sentence: bool = False
    any_first_word: bool = False

    def __str__(self) -> str:
        return f"beam {self.beam}" if self.search == "beam" else f"consensus of {self.samples}"


@dataclasses.dataclass(frozen=True)
class DevicesConfig:
    precision: str = _choice("auto", "float32", "bfloat16")
    shard_weights: bool = False
    spread_reviewers: bool = True
    micro_batches: int = _number(1, 1, 1025)


@dataclasses.dataclass(frozen=True)
class InputConfig:
    workers: int = _number(2, 1, 257)
    in_memory: str = _choice("auto", "yes", "no")


@dataclasses.dataclass(frozen=True)
class LogConfig:
    every_steps: int = _number(50, 1)
    checkpoint_minutes: float = _number(10.0, 0)
    checkpoint_steps: int = _number(0, 0)
    meteor: bool = True
    report: bool = True
    profile: bool = False


@dataclasses.dataclass(frozen=True)
class Config:
    seed: int = _number(0, 0, 2**31)
    init_from: str = ""
    base: str = ""
    rivals: bool = False
    retrain: bool = False
    fit_to_data: bool = False
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    sentences: SentencesConfig = SentencesConfig()
    curriculum: CurriculumConfig = CurriculumConfig()
    fine_tune: FineTuneConfig = FineTuneConfig()
    self_critical: SelfCriticalConfig = SelfCriticalConfig()
    decode: DecodeConfig = DecodeConfig()
    devices: DevicesConfig = DevicesConfig()
    input: InputConfig = InputConfig()
    log: LogConfig = LogConfig()


def default_config() -> ml_collections.ConfigDict:
    """The defaults, for a config file to edit. A shipped preset puts its name in `preset`."""
    config = ml_collections.ConfigDict({"preset": "", **dataclasses.asdict(Config())}).lock()
    config.model.unlock()  # `freeze` checks its names, since a user's own network may add some.
    return config


def preset_config(
    preset: str, presets: Mapping[str, Mapping[str, Any]], shared: Mapping[str, Any] | None = None
) -> ml_collections.ConfigDict:
    """The defaults, under what all of a config file's presets share, under one of them."""
    if preset not in presets:
        names = ", ".join(filter(None, presets))
        raise DgcnError(f"There is no preset {preset!r}. Use {names} or none at all.")
    config = default_config()
    config.update(shared or {})
    config.update(presets[preset])
    return config


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each field with its dotted name."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def flat(config: Config | ml_collections.ConfigDict) -> dict[str, Any]:
    return dict(
        flatten(dataclasses.asdict(config) if isinstance(config, Config) else config.to_dict())
    )


def refuse_unknown(names: Iterable[str], known: Collection[str]) -> None:
    for name in (name for name in names if name not in known):
        close = difflib.get_close_matches(name, known, 1)
        hint = f" Did you mean `config.{close[0]}`?" if close else ""
        raise DgcnError(f"There is no `config.{name}`.{hint}")


@functools.cache
def _model_config_with(names: tuple[str, ...]) -> type:
    """For the settings that a user's own encoder or decoder declares."""
    fields = [(name, Any, dataclasses.field(default=None)) for name in names]
    return dataclasses.make_dataclass("ModelConfig", fields, bases=(ModelConfig,), frozen=True)


def _with_declared(model: Mapping[str, Any]) -> dict[str, Any]:
    ours = vars(ModelConfig())
    declared = declared_settings((model["encoder"], model["decoder"]), ours)
    refuse_unknown((f"model.{name}" for name in model), [f"model.{n}" for n in ours | declared])
    for name, default in declared.items():
        kinds = (int, float) if isinstance(default, float) else (type(default),)
        if type(model.get(name, default)) not in kinds:
            raise DgcnError(f"`config.model.{name}` is {model[name]!r}, unlike its {default!r}.")
    return declared | dict(model)


def build(section: type, values: Mapping[str, Any], prefix: str = "config.") -> Any:
    """One of the dataclasses above from plain values. Absent fields take their defaults."""
    if section is ModelConfig and any(map(is_imported, values.values())):
        declared = filter(str.isidentifier, values.keys() - dir(ModelConfig))
        section = _model_config_with(tuple(sorted(declared)))
    fields = {field.name: field for field in dataclasses.fields(section)}
    checked = {}
    for name, value in values.items():
        if name not in fields:
            raise DgcnError(f"There is no {prefix}{name}. The fields are {', '.join(fields)}.")
        default, rules = fields[name].default, fields[name].metadata
        if dataclasses.is_dataclass(default):
            value = build(type(default), value, f"{prefix}{name}.")
        elif "choices" in rules and value not in rules["choices"]:
            choices = ", ".join(rules["choices"])
            raise DgcnError(f"`{prefix}{name}` is {value!r}, and must be one of {choices}.")
        elif "networks" in rules and value not in rules["networks"] and not is_imported(value):
            names = ", ".join(rules["networks"])
            raise DgcnError(
                f"`{prefix}{name}` is {value!r}, and must be one of {names}, "
                "or package.module:Class."
            )
        elif "range" in rules and not isinstance(value, numbers.Real):
            raise DgcnError(f"`{prefix}{name}` is {value!r}, and must be a number.")
        elif "range" in rules and not rules["range"][0] <= value < rules["range"][1]:
            low, below = rules["range"]
            limit = f" and below {below}" if below < math.inf else ""
            raise DgcnError(f"`{prefix}{name}` is {value}, and must be at least {low}{limit}.")
        checked[name] = value
    return section(**checked)


def freeze(values: ml_collections.ConfigDict) -> Config:
    """Checks the settings against each other. `training.checks` checks them against the data."""
    plain = values.to_dict()
    del plain["preset"]
    config: Config = build(Config, plain | {"model": _with_declared(plain["model"])})
    model = config.model
    if model.width % model.heads and (
        model.encoder == "dual_gcn" or model.decoder == "transformer"
    ):
        raise DgcnError(
            f"config.model.heads ({model.heads}) must divide config.model.width ({model.width})."
        )
    if model.object_input == model.image_input == "none":
        raise DgcnError(
            "config.model.object_input and config.model.image_input are both 'none', "
            "so the model would see nothing."
        )
    if model.is_pretrained:
        if model.encoder != "dual_gcn" or model.object_input == "none" or config.fine_tune.epochs:
            raise DgcnError(
                "A pretrained decoder reads its own visual tokens, so it takes no other "
                "`config.model.encoder`, no `config.model.object_input=none` and no fine-tuning."
            )
        model = dataclasses.replace(model, image_embedding=model.image_input != "none")
        config = dataclasses.replace(config, model=model)
    if model.takes_objects and (model.needs_grid or model.edges == "flattened"):
        raise DgcnError(
            "This variant needs a grid of cells, so it takes no `config.model.regions=detr`."
        )
    if config.fine_tune.epochs and model.neighbours_used:
        raise DgcnError(
            "Fine-tuning would leave the image graph's neighbours stale. "
            "Set `config.model.image_input=features` or `config.fine_tune.epochs=0`."
        )
    if not config.data.dir and not config.data.scenes:
        raise DgcnError("This preset needs data: give `data`, a folder from `dgcn prepare`.")
    return config

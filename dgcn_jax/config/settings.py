"""A config is a preset, then what the data implies, then the user's changes, and then frozen."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from dgcn_jax.config.files import ConfigFile, check_fields, shipped_preset, with_changes
from dgcn_jax.config.fitting import GROUPS, DataSummary, fitted
from dgcn_jax.config.imported import is_imported
from dgcn_jax.config.schema import (
    FREE_OF_WEIGHTS,
    Config,
    CurriculumConfig,
    ModelConfig,
    default_config,
    flat,
    flatten,
    freeze,
)
from dgcn_jax.config.variants import find_variant, spelling
from dgcn_jax.errors import DgcnError
from dgcn_jax.storage import upgrade

log = logging.getLogger(__name__)

Fields = Mapping[str, Any]
"""By dotted name."""


@dataclasses.dataclass(frozen=True)
class Settings:
    """The layers of a config, each of which overrides those before it."""

    file: ConfigFile
    preset_name: str
    """Of the shipped preset that the file is or builds on. Empty for the bare defaults."""
    preset: Fields
    inherited: Fields
    """The shape of the model that `init_from` names."""
    fitted: Fields | None
    """What the data implies. None until the data is known."""
    edits: Fields
    """Where the user's own file differs from the preset."""
    flags: Fields

    @classmethod
    def of(cls, config: str, overrides: Fields) -> Self:
        file = ConfigFile.named(config)
        values = flat(file.values(overrides))
        preset = shipped_preset(name := values.pop("preset", ""))
        check_fields(values)
        flags = {field: values.pop(field) for field in overrides}
        edits = {field: x for field, x in values.items() if x != preset.get(field)}
        return cls(file, name, preset, inherited={}, fitted=None, edits=edits, flags=flags)

    @property
    def changes(self) -> dict[str, Any]:
        """The user's."""
        return {**self.edits, **self.flags}

    @property
    def values(self) -> dict[str, Any]:
        return {**self.preset, **self.inherited, **(self.fitted or {}), **self.changes}

    @property
    def encoder(self) -> str:
        return self.values["model.encoder"]

    def default_workdir(self, variant: str | None = None) -> str:
        parts = self.file.path.stem, self.file.preset, variant and spelling(self.encoder, variant)
        return str(Path("runs", "-".join(filter(None, parts))))

    def recorded(self) -> dict[str, Any]:
        """The layers that a run keeps in its `config.json`, since ours may improve."""
        layers = {"name": self.preset_name, "values": dict(self.preset)}
        return layers if self.fitted is None else layers | {"fitted": dict(self.fitted)}

    def continuing(self, header: Mapping[str, Any] | None, fingerprint: str | None) -> Self:
        """With the layers of the run that has this `config.json`, on the data of `fingerprint`.

        The user's changes stay on top, for the work directory to take or refuse.
        """
        if header is None:
            return self
        kept = upgrade.run_preset(header, self.preset_name)
        if kept["name"] != self.preset_name:
            return self
        stored = _without_imports(kept["values"])
        preset = {field: stored.get(field, default) for field, default in flat(Config()).items()}
        # A start that failed on other data leaves a header that binds nobody.
        is_same_data = header["data_fingerprint"] == fingerprint and "fitted" in kept
        fitted = _without_imports(kept["fitted"]) if is_same_data else None
        resumed = dataclasses.replace(self, preset=preset, fitted=fitted)
        if not self.preset_name:
            run = dict(flatten(upgrade.run_config(header)))
            edits = upgrade.file_edits(self.preset, self.edits, preset, run)
            resumed = dataclasses.replace(resumed, edits=edits)
        today, changes = self.values, resumed.changes
        if older := {f: x for f, x in preset.items() if x != today[f] and f not in changes}:
            log.info(
                f"This run goes on with the preset values that it began with: {_listed(older)}. "
                "For today's, give a new `workdir`."
            )
        return resumed

    def starting_from(self, model: Mapping[str, Any] | None) -> Self:
        """The model of this `model.json` decides the shape of ours, where the user has not."""
        if model is None:
            return self
        now, theirs = self.values, vars(ModelConfig()) | model["model"]
        fields = {f"model.{name}": x for name, x in theirs.items() if name not in FREE_OF_WEIGHTS}
        if (model["tokenizer"] == "subwords") != (now["data.words"] == "subwords"):
            fields["data.words"] = "subwords" if model["tokenizer"] == "subwords" else "all"
        taken = {f: x for f, x in fields.items() if now.get(f, x) != x and f not in self.changes}
        if "model.encoder" in taken or not (taken := _without_imports(taken)):
            return self
        log.info(f"Taking from {now['init_from']}: {_listed(taken)}.")
        return dataclasses.replace(self, inherited=taken)

    def fitted_to(self, data: DataSummary, limits: Fields | None = None) -> Self:
        """With `config.fit_to_data`. A run that has begun keeps what it was fitted to.

        `limits` are the fields that the kind of device lowers.
        """
        if not self.values["fit_to_data"]:
            return dataclasses.replace(self, fitted=None)
        fields = self.fitted
        limits = dict(limits or {}) if fields is None else {}
        if most := (self.values | limits | self.changes)["data.train_images"]:
            data = data._replace(photos=min(data.photos, most))
        if fields is None:
            kept = {field for group in GROUPS if self.changes.keys() & group for field in group}
            fields = {f: x for f, x in fitted(self.values, data).items() if f not in kept} | limits
        if fields := {f: x for f, x in fields.items() if f not in self.changes}:
            log.info(f"Fitted to {data.photos:,} training images: {_listed(fields)}.")
        return dataclasses.replace(self, fitted=fields)

    def overriding(self, flags: Fields) -> Self:
        """As if the command had set these fields too."""
        return dataclasses.replace(self, flags={**self.flags, **flags})

    def config(self, variant: str | None = None) -> Config:
        """The finished config. The fields that define a variant win over all others."""
        row = find_variant(self.encoder, variant).changes if variant else {}
        values = self.values | self._following() | dict(row)
        if "curriculum.schedule" not in row:
            values["curriculum.schedule"] = self._schedule(variant)
        return freeze(with_changes(default_config(), values))

    def _changed_in(self, section: str) -> set[str]:
        return {field for field in self.changes if field.startswith(f"{section}.")}

    def _schedule(self, variant: str | None) -> str:
        """Whoever names a row with a curriculum, or tunes one, means to have it."""
        schedule = self.values["curriculum.schedule"]
        is_wanted = variant or self._changed_in("curriculum") - {"curriculum.reviewers_at_once"}
        if not (is_wanted and self.encoder == "dual_gcn" and schedule == "none"):
            return schedule
        if "curriculum.schedule" not in self.changes:
            return CurriculumConfig().schedule
        if variant:
            raise DgcnError(f"{variant} needs a config.curriculum.schedule other than none.")
        return schedule

    def _following(self) -> dict[str, Any]:
        """The fields that follow others, unless the user has set them."""
        values, preset = self.values, self.preset
        following: dict[str, Any] = {}
        # Whoever tunes a self-critical stage means to have it, for as long as the preset's decay.
        is_off = not values["self_critical.epochs"]
        is_fitted = "self_critical.epochs" in (self.fitted or {})
        if self._changed_in("self_critical") and is_off and not is_fitted:
            following["self_critical.epochs"] = int(preset["self_critical.decay_epochs"])
        # Whoever sets a beam means beam search, whatever search the preset has.
        if self.changes.keys() & {"decode.beam", "decode.length_penalty"}:
            following["decode.search"] = "beam"
        # Whoever names a detector means to use its boxes, and a pretrained decoder has one way to.
        is_pretrained = ModelConfig(decoder=values["model.decoder"]).is_pretrained
        if is_pretrained and self.changes.get("model.regions") == "detr":
            following["model.object_input"] = "graph"
        # Where the preset's rate decays over its epochs, it does so over any number of them.
        for section in ("train", "self_critical"):
            epochs, decay = f"{section}.epochs", f"{section}.decay_epochs"
            if values[epochs] and preset[decay] and preset[epochs] in (0, preset[decay]):
                following[decay] = float(values[epochs])
        return {field: x for field, x in following.items() if field not in self.changes}


def _without_imports(stored: Fields) -> dict[str, Any]:
    """Only the user may name code to import. A stored file may be anyone's."""
    return {field: value for field, value in stored.items() if not is_imported(value)}


def _listed(fields: Fields) -> str:
    return ", ".join(f"{field}={value}" for field, value in fields.items())

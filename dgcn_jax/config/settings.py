"""What a command asks for. Our presets may improve, and a run goes on with the one that it had."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Self

import ml_collections

from dgcn_jax.config.files import SHIPPED, ConfigFile, with_changes
from dgcn_jax.config.fitting import GROUPS, fitted
from dgcn_jax.config.imported import is_imported
from dgcn_jax.config.schema import (
    FREE_OF_WEIGHTS,
    Config,
    CurriculumConfig,
    assigned,
    flat,
    flatten,
    freeze,
)
from dgcn_jax.config.variants import find_variant, spelling
from dgcn_jax.errors import DgcnError
from dgcn_jax.storage import upgrade

log = logging.getLogger(__name__)

DECAYING = ("train", "self_critical")

Preset = dict[str, Any]
"""A shipped preset's `name` and `values`, and what was `fitted` to the data."""


@dataclasses.dataclass(frozen=True)
class Settings:
    file: ConfigFile
    values: ml_collections.ConfigDict
    given: Collection[str]
    """The fields that the command sets."""
    kept: Preset | None = None

    @classmethod
    def of(cls, config: str, overrides: Mapping[str, Any]) -> Self:
        file = ConfigFile.named(config)
        return cls(file, file.values(overrides), overrides.keys())

    def default_workdir(self, variant: str | None = None) -> str:
        parts = self.file.path.stem, self.file.preset, variant and spelling(self.encoder, variant)
        return str(Path("runs", "-".join(filter(None, parts))))

    @property
    def encoder(self) -> str:
        return self.values.model.encoder

    @functools.cached_property
    def _nearest(self) -> tuple[Preset, set[str]]:
        """The preset that the file is or is nearest, and the fields that the file sets itself."""
        values = self.file.values({})
        own = flat(values).items()
        names = itertools.product(sorted(SHIPPED.glob("[!_]*.py")), ("", "small", "paper"))
        shipped = [*names, (SHIPPED / "dual_gcn.py", "pretrained")]
        today = {f"{f.stem}:{p}": flat(ConfigFile(f, p).values({})).items() for f, p in shipped}
        name = min(today, key=lambda name: len(today[name] - own))
        preset = {"name": name, "values": dict(today[name])}
        return preset, {*dict(today[name] ^ own), *assigned(values)}

    @property
    def preset(self) -> Preset:
        """What the run records."""
        return self.kept or self._nearest[0]

    def continuing(self, header: Mapping[str, Any] | None) -> Self:
        """Undoes what has changed in our preset since the run with this `config.json` began.

        What the user's flags or own file set stays, for the work directory to take or refuse.
        """
        if header is None:
            return self
        kept = upgrade.run_preset(header, self.preset["name"])
        if kept["name"] != self.preset["name"]:
            return self
        then, run, now = (
            kept["values"],
            dict(flatten(upgrade.run_config(header))),
            flat(self.values),
        )
        then = {f: x for f, x in then.items() if f in now}
        old = {f: x for f, x in then.items() if not self._chosen(f) and now[f] not in (x, run[f])}
        old = _without_imports(old)
        if old:
            log.info(
                f"This run goes on with the preset values that it began with: {_listed(old)}. "
                "For today's, give a new `workdir`."
            )
        return dataclasses.replace(self, values=self._with(old), kept=kept)

    def starting_from(self, model: Mapping[str, Any] | None) -> Self:
        """The model of this `model.json` decides the shape of ours, where the user has not."""
        if model is None:
            return self
        now, theirs = flat(self.values), model["model"]
        fields = {f"model.{name}": x for name, x in theirs.items() if name not in FREE_OF_WEIGHTS}
        if (model["tokenizer"] == "subwords") != (now["data.words"] == "subwords"):
            fields["data.words"] = "subwords" if model["tokenizer"] == "subwords" else "all"
        taken = {f: x for f, x in fields.items() if now.get(f, x) != x and not self._chosen(f)}
        if "model.encoder" in taken or not (taken := _without_imports(taken)):
            return self
        log.info(f"Taking from {self.values.init_from}: {_listed(taken)}.")
        return dataclasses.replace(self, values=self._with(taken))

    def fitting(
        self,
        photos: int,
        knows_sentences: bool,
        header: Mapping[str, Any] | None,
        likeness: float = 0.0,
    ) -> Self:
        """With `config.fit_to_data`. A run that has begun keeps what it was fitted to."""
        if not self.values.fit_to_data:
            return self
        begun = (header or {}).get("preset", {})
        if begun.get("name") == self.preset["name"] and "fitted" in begun:
            changes = {f: x for f, x in begun["fitted"].items() if not self._chosen(f)}
        else:
            kept = {field for group in GROUPS if any(map(self._chosen, group)) for field in group}
            found = fitted(flat(self.values), photos, knows_sentences, likeness)
            changes = {f: x for f, x in found.items() if f not in kept and not self._chosen(f)}
        if changes:
            log.info(f"Fitted to {photos:,} training images: {_listed(changes)}.")
        preset = self.preset | {"fitted": changes}
        return dataclasses.replace(self, values=self._with(changes), kept=preset)

    def overriding(self, changes: Mapping[str, Any]) -> Self:
        """As if the command had set these fields too."""
        if not changes:
            return self
        return dataclasses.replace(self, values=self._with(changes), given={*self.given, *changes})

    def config(self, variant: str | None = None) -> Config:
        """The finished config. The fields that define a variant win over all others."""
        changes = dict(find_variant(self.encoder, variant).changes) if variant else {}
        # Whoever names a row with a curriculum, or tunes one, means to have it.
        tuned = self._chosen_in("curriculum") - {"reviewers_at_once"}
        ordered = (variant or tuned) and "curriculum.schedule" not in changes
        if ordered and self.encoder == "dual_gcn" and self.values.curriculum.schedule == "none":
            if not self._chosen("curriculum.schedule"):
                changes["curriculum.schedule"] = CurriculumConfig().schedule
            elif variant:
                raise DgcnError(f"{variant} needs a config.curriculum.schedule other than none.")
        # Likewise for a self-critical stage, which then lasts as long as the preset's decay.
        epochs = "self_critical.epochs"
        settled = self._chosen(epochs) or epochs in self.preset.get("fitted", ())
        if self._chosen_in("self_critical") and not (settled or self.values[epochs]):
            changes[epochs] = int(self.preset["values"]["self_critical.decay_epochs"])
        # Whoever sets a beam means beam search, whatever search the preset has.
        wants_beam = self._chosen("decode.beam") or self._chosen("decode.length_penalty")
        if wants_beam and not self._chosen("decode.search"):
            changes["decode.search"] = "beam"
        # Where the preset's rate decays over its epochs, it does so over any number of them.
        for epochs, decay in ((f"{x}.epochs", f"{x}.decay_epochs") for x in DECAYING):
            preset, count = self.preset["values"], self.values[epochs]
            follows = preset[decay] and preset[epochs] in (0, preset[decay])
            if count and follows and not self._chosen(decay):
                changes[decay] = float(count)
        return freeze(self._with(changes))

    def _chosen(self, field: str) -> bool:
        """Whether the user set it, by a flag or in a file of their own."""
        return field in self.given or field in self._nearest[1]

    def _chosen_in(self, section: str) -> set[str]:
        return {name for name in self.values[section] if self._chosen(f"{section}.{name}")}

    def _with(self, changes: Mapping[str, Any]) -> ml_collections.ConfigDict:
        return with_changes(self.values.copy_and_resolve_references(), changes)


def _without_imports(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Only the user may name code to import. A stored file may be anyone's."""
    return {field: value for field, value in stored.items() if not is_imported(value)}


def _listed(fields: Mapping[str, Any]) -> str:
    return ", ".join(f"{field}={value}" for field, value in fields.items())

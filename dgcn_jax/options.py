"""The commands' options. Each field is a flag, a keyword in Python, and a setting of the job."""

import dataclasses
from collections.abc import Sequence
from dataclasses import MISSING
from pathlib import Path
from typing import Any, TypeVar

from dgcn_jax.errors import DgcnError
from dgcn_jax.pretrained.specs import DEFAULT_EXTRACTOR, EXTRACTORS
from dgcn_jax.storage.files import Location, location, locations, user_path

T = TypeVar("T")


def flag(metavar: str | None, help: str, default: Any = None, **more: Any) -> Any:
    """Its metadata are the keywords of `argparse`'s `add_argument`."""
    shown = {"metavar": metavar} if metavar else {}
    return dataclasses.field(default=default, metadata={"help": help, **shown, **more})


def several(metavar: str, help: str, default: Any = (), type: Any = user_path) -> Any:
    """The flag may be repeated. In Python, one value needs no list."""
    return flag(metavar, help, default, type=type, nargs="+", action="extend")


def part(kind: type[T], source: object) -> T:
    """The dataclass `kind`, from the attributes of `source` that have the names of its fields."""
    names = vars(source).keys() & {field.name for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: getattr(source, name) for name in names})


@dataclasses.dataclass(frozen=True)
class Options:
    def __post_init__(self) -> None:
        """Does for a Python caller what `argparse` does for the command."""
        for field in dataclasses.fields(self):
            value, rules = getattr(self, field.name), field.metadata
            if value is None and field.default is None:
                continue
            if "choices" in rules and value not in tuple(rules["choices"]):
                choices = " or ".join(rules["choices"])
                raise DgcnError(f"`{field.name}` is {value!r}, and must be {choices}.")
            if "nargs" in rules:
                value = tuple(map(rules["type"], locations(value or ())))
            elif rules.get("type") in (user_path, location):
                value = rules["type"](location(value))
            object.__setattr__(self, field.name, value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadingOptions(Options):
    encoding: str = flag(None, "such as cp1252 (default: UTF-8)", "utf-8-sig")
    image_column: str | None = flag("NAME", "a column, or a path: a.b")
    caption_column: str | None = flag("NAME", "a column, or a path: a.b")
    split_column: str | None = flag("NAME", "a column, or a path: a.b")
    records: Sequence[str] = several(
        "NAME",
        "the JSON keys, sheets or kind of sidecar to read, where several could hold captions",
        type=str,
    )
    photo_lists: str | None = flag(
        None,
        "whether the photos of a record share its captions, or have one each",
        choices=("shared", "paired"),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class FeatureOptions(Options):
    features: Sequence[Path] = several(
        "PATH", "bottom-up TSV, M2's HDF5, or a folder of .npz files"
    )
    boxes: Sequence[Path] = several("DIR", "the .npy boxes that go with a folder of .npz files")
    feature_ids: str | None = flag(
        None,
        "whether features go by image id or by file name, where a number could be either",
        choices=("id", "name"),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExtractorOptions(Options):
    extractor: str | None = flag(
        None, f"(default: that of DATA, else {DEFAULT_EXTRACTOR})", choices=EXTRACTORS
    )
    weights: Location | None = flag("NAME_OR_DIR", "a model hub name or a local folder")
    grid: int | None = flag("N", "pool to N x N cells (default: 6)", type=int)
    input_size: int | None = flag("PIXELS", "(default: the extractor's)", type=int)
    regions: int | None = flag("N", "boxes that detr keeps (default: 36)", type=int)


_SHARE = "the share to hold out (default: that of DATA, else {}, if the captions give no splits)"
_VAL_SHARE = _SHARE.format("0.1, which a small collection's model learns from in the end")
_TEST_SHARE = _SHARE.format("0.1 of 1,000 photos or more")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SplitOptions(Options):
    val_captions: Sequence[Path] = several("FILE", "captions that make up the val split")
    test_captions: Sequence[Path] = several("FILE", "captions that make up the test split")
    val_fraction: float | None = flag("SHARE", _VAL_SHARE, type=float)
    test_fraction: float | None = flag("SHARE", _TEST_SHARE, type=float)
    seed: int | None = flag(
        None, "seeds the split; a new one draws it anew (default: that of DATA, else 0)", type=int
    )
    train_on_unchecked: bool = flag(
        None,
        "train on the captions of `dgcn caption` that nobody has checked; none is held out",
        default=False,
        action="store_true",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        shares = [self.val_fraction or 0, self.test_fraction or 0]
        if min(shares) < 0 or not sum(shares) < 1:
            raise DgcnError(
                "`val_fraction` and `test_fraction` must be 0 or more, and sum below 1."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClusterOptions(Options):
    ray: str | None = flag("ADDRESS", "spread the photos over this Ray cluster: HOST:PORT, or auto")


@dataclasses.dataclass(frozen=True)
class PrepareOptions(
    ClusterOptions, ReadingOptions, SplitOptions, ExtractorOptions, FeatureOptions
):
    captions: Sequence[Path] = several(
        "PATH",
        "JSON, text, a table, Parquet, or a folder of .txt sidecars or of photos with descriptions",
        default=MISSING,
    )
    out: str = flag("DATA", "the folder or gs:// path to write", MISSING, type=location)
    _: dataclasses.KW_ONLY
    images: Path | None = flag(
        "DIR", "a folder of photos, unless they come with the captions", type=user_path
    )
    sentences: Sequence[Path] = several("FILE", "text without photos, to learn the language from")
    no_photos: bool = flag(
        None, "keep no copies for fine-tuning and the report", default=False, action="store_true"
    )
    facts: Path | bool = True
    """A table or the photos' folder, True for only those beside the captions, or False."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.captions or self.sentences):
            raise DgcnError("Give `captions`, a file or a folder, or `sentences`.")
        if not isinstance(self.facts, bool):
            object.__setattr__(self, "facts", user_path(self.facts))


@dataclasses.dataclass(frozen=True)
class BankOptions(ReadingOptions):
    out: Path = flag("MODEL", "the folder to write", MISSING, type=user_path)
    sentences: Sequence[Path] = several("FILE", "plain lines, or any captions that `prepare` reads")
    weights: str | None = flag("NAME_OR_DIR", "another SigLIP checkpoint")
    input_size: int | None = flag("PIXELS", "that checkpoint's", type=int)


@dataclasses.dataclass(frozen=True)
class AuditOptions(Options):
    data: str = flag(None, "a folder from `dgcn prepare`", MISSING, type=location)
    output: Path = flag("FILE", "the .csv to write, worst pair first", MISSING, type=user_path)
    _: dataclasses.KW_ONLY
    base: str | None = flag(
        "NAME_OR_DIR", "another pretrained model, to write the suggestions", type=location
    )


@dataclasses.dataclass(frozen=True)
class CompareOptions(Options):
    runs: Sequence[str]
    _: dataclasses.KW_ONLY
    split: str | None = flag(None, "(default: test if every run has one)", choices=("val", "test"))
    metric: str = flag(
        None,
        "the score that gets the intervals (default: CIDEr)",
        default="CIDEr",
        choices=("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "ROUGE-L", "CIDEr"),
    )
    data: str | None = flag(
        None, "where the data set lies now, for runs that keep no references", type=location
    )

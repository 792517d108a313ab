"""What the user said of how to read a caption file."""

import dataclasses
from typing import Literal


@dataclasses.dataclass(frozen=True)
class CaptionOptions:
    """The flags of the same names, and what the file is read for."""

    encoding: str = "utf-8-sig"
    image_column: str | None = None
    caption_column: str | None = None
    split_column: str | None = None
    """The empty string ignores a table's splits."""
    records: tuple[str, ...] = ()
    """The JSON keys, sheets or kinds of sidecar to read."""
    photo_lists: str | None = None
    """Whether a record's captions are "shared" by its photos, or "paired" with them."""
    purpose: Literal["captions", "results", "sentences"] = "captions"

    @property
    def needs_images(self) -> bool:
        return self.purpose != "sentences"

    @property
    def names_columns(self) -> bool:
        return bool(self.image_column or self.caption_column or self.split_column)

    def flag(self, name: str) -> str:
        """Results files have flags of their own, since they are read beside references."""
        return f"--results-{name}" if self.purpose == "results" else f"--{name}"

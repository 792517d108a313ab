"""Whatever happens in whatever order, a person's words are not lost and reach no other photo."""

import contextlib
import html
import os
import random
import re
import shutil
from pathlib import Path

import pytest

from dgcn_jax import DgcnError
from dgcn_jax.photos import exiftool
from dgcn_jax.records.ledger import Ledger
from tests.exiftool import needs_exiftool
from tests.records.archive import caption, put, rows, save_rows, subject_of, trained_on

TABLE, NAMES = "c.csv", ("IMG_1.jpg", "IMG_2.jpg", "IMG_3.jpg")
STEPS = 30


class Killed(BaseException):
    pass


def description(sidecar):
    found = re.search(r"<dc:description>.*?x-default'>(.*?)<", sidecar.read_text(), re.DOTALL)
    return html.unescape(found[1]) if found else ""


class Keeper:
    """Each text that they write is new, and names its picture. So does each draft."""

    def __init__(self, seed):
        self.random, self.count = random.Random(seed), 0
        self.written = {}
        """By each text, the kind of file in which it must still be."""
        for day in ("day1", "day2"):
            put({f"all/{day}/{name}": self.new("subject") for name in NAMES[:2]})

    def new(self, word):
        self.count += 1
        return f"{word}{self.count}"

    def folder(self):
        return self.random.choice(sorted(Path("all").iterdir()))

    def photo(self):
        return self.random.choice(sorted(Path("all").rglob("*.jpg")))

    def words_for(self, subject, old, kind):
        """Their own replacing of a text is no loss."""
        if self.written.get(old) == kind:
            del self.written[old]
        if self.random.random() < 0.25:
            return ""
        self.written[text := f"{self.new('Mine')} {subject}"] = kind
        return text

    def caption(self):
        flags = {name: True for name in ("sidecars", "xmp") if self.random.random() < 0.6}
        flags |= {"output": TABLE} if self.random.random() < 0.7 or not flags else {}
        where = self.random.choice(["all", self.photo().parent, self.photo()])
        caption(where, model=self.random.choice(["one", "two"]), **flags)

    def kill(self):
        """Before or after one of the writes, and none follows."""
        left = self.random.randrange(8)

        def dying(real):
            def call(*given, **more):
                nonlocal left
                if (left := left - 1) < 0:
                    raise Killed
                return real(*given, **more)

            return call

        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
            patch.setattr(os, "replace", dying(os.replace))
            patch.setattr(Ledger, "add", dying(Ledger.add))
            self.caption()

    def edit_row(self):
        table = rows(TABLE) if Path(TABLE).exists() else []
        if known := [row for row in table if row["caption"]]:
            row = self.random.choice(known)
            row["caption"] = self.words_for(row["caption"].split()[1], row["caption"], "csv")
            row["unchecked"] = self.random.choice([row["unchecked"], ""])
            self.random.shuffle(table)
            save_rows(TABLE, table)

    def edit_text(self):
        sidecar = (photo := self.photo()).with_suffix(".txt")
        old = sidecar.read_text().strip() if sidecar.exists() else ""
        sidecar.write_text(self.words_for(subject_of(photo), old, "txt"))

    def edit_xmp(self):
        sidecar = Path(f"{(photo := self.photo())}.xmp")
        if sidecar.exists():
            text = self.words_for(subject_of(photo), description(sidecar), "xmp")
            edit = [("XMP-dc:Description", text or None)]
            sidecar.write_bytes(exiftool.edit(sidecar.read_bytes(), edit, ".xmp"))

    def move_folder(self):
        self.folder().rename(Path("all", self.new("folder")))

    def swap_folders(self):
        one, other = self.random.sample(sorted(Path("all").iterdir()), 2)
        for old, new in ((one, "aside"), (other, one), ("aside", other)):
            Path(old).rename(new)

    def copy_folder(self):
        if len(list(Path("all").iterdir())) < 3:
            shutil.copytree(self.folder(), Path("all", self.new("folder")))

    def move_photo(self):
        """With its sidecars, as photo tools do. A new photo may then get its name."""
        old, new = self.photo(), self.folder() / self.random.choice(NAMES)
        if not new.exists():
            carry = self.random.choice([shutil.move, shutil.copy])
            for suffix in (".jpg", ".txt", ".jpg.xmp"):
                if old.with_suffix(suffix).exists():
                    carry(old.with_suffix(suffix), new.with_suffix(suffix))
            if not old.exists() and self.random.random() < 0.5:
                put({old: self.new("subject")})

    def check(self):
        held = {"csv": {row["caption"] for row in rows(TABLE)} if Path(TABLE).exists() else set()}
        held |= {"txt": set(), "xmp": set()}
        for photo in Path("all").rglob("*.jpg"):
            text, xmp = photo.with_suffix(".txt"), photo.with_suffix(".jpg.xmp")
            own = {"txt": text.read_text().strip() if text.exists() else ""}
            own["xmp"] = description(xmp) if xmp.exists() else ""
            for kind, words in own.items():
                assert not words or words.split()[1] == subject_of(photo), photo
                held[kind].add(words)
        assert [text for text, kind in self.written.items() if text not in held[kind]] == []

    def check_training(self):
        """No draft passes for a person's, and each of their rows is of its own picture."""
        for folder in ["all", *Path("all").iterdir()]:
            for source, options in ((TABLE, {}), (folder, {}), (folder, {"records": ("xmp",)})):
                with contextlib.suppress(DgcnError):  # It may have no captions.
                    for key, text in trained_on(source, folder, **options).items():
                        assert re.fullmatch(rf"Mine\d+ {subject_of(Path(folder, key))}", text)


@needs_exiftool
@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 60))]
)
def test_no_words_are_lost_and_none_reach_another_photo(seed):
    keeper = Keeper(seed)
    actions = [keeper.caption] * 4 + [keeper.edit_row] * 2 + [keeper.kill] * 2
    actions += [keeper.edit_text, keeper.edit_xmp, keeper.move_folder, keeper.swap_folders]
    actions += [keeper.copy_folder, keeper.move_photo, keeper.move_photo]
    for action in [keeper.caption, *keeper.random.choices(actions, k=STEPS), keeper.edit_text]:
        print(action.__name__)
        action()
        keeper.check()
    keeper.check_training()
    caption("all", output=TABLE, sidecars=True, xmp=True)
    keeper.check()
    pairs = trained_on(TABLE, "all").values() if "csv" in keeper.written.values() else ()
    assert {text for text, kind in keeper.written.items() if kind == "csv"} <= set(pairs)
    assert caption("all", output=TABLE, sidecars=True, xmp=True) == []

"""Joins a caption and a photo's facts with literal text, and leaves out what the photo lacks."""

import dataclasses
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from dgcn_jax.captioning.description import Description
from dgcn_jax.errors import DgcnError
from dgcn_jax.text.names import exact_year, omitted
from dgcn_jax.values import Facts

DEFAULT = "{caption} {people}, {place}, {year}."
"""For facts that the model cannot read."""
FIELDS = ("caption", "title", "people", "place", "keywords", "date", "year")
MAX_CHARACTERS = 2000
_FIELD = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")
_AFTER_FIELD = re.compile(r"""([)\]"'”’»]*)([\s,.;:!?|/·–—-]*)(.*)""", re.DOTALL)
_LAST_BREAK = re.compile(r"(.*?)(\s*[,.;|·–—\n][\s,.;|·–—]*)([^,.;|·–—\n]*)", re.DOTALL)
_ENDS = re.compile(r"""[.!?…。！？]["'”’)]?$""")


class _Part(NamedTuple):
    """A field with the words and brackets that go with it, or literal text that always stands."""

    joint: str
    """The punctuation before it."""
    before: str
    field: str = ""
    after: str = ""


def _pieces(text: str) -> list[str]:
    """Literal text and fields' names, in turn."""
    pieces, start = [""], 0
    for found in _FIELD.finditer(text):
        pieces[-1] += text[start : found.start()]
        start = found.end()
        if found[1] is not None:
            pieces += [found[1].strip().casefold(), ""]
        elif len(found[0]) == 2:
            pieces[-1] += found[0][0]
        else:
            raise DgcnError("The `template` has a lone brace. For a literal one, double it.")
    pieces[-1] += text[start:]
    return pieces


def _parts(pieces: list[str]) -> Iterator[_Part]:
    """Words belong to the field that they lead up to, as in "Photo by {people}"."""
    joint, lead = "", pieces[0]
    for field, literal in zip(pieces[1::2], pieces[2::2], strict=True):
        if found := _LAST_BREAK.fullmatch(lead):
            yield _Part(joint, found[1])
            joint, lead = found[2], found[3]
        after = _AFTER_FIELD.fullmatch(literal)
        assert after
        yield _Part(joint, lead, field, after[1])
        joint, lead = after[2], after[3]
    yield _Part(joint, lead)


class Template:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise DgcnError(f"A `template` may have {MAX_CHARACTERS:,} characters.")
        pieces = _pieces(text)
        self.fields, self._parts = pieces[1::2], list(_parts(pieces))

    def check(self, columns: Collection[str] = ()) -> None:
        """A table of facts makes each of its `columns` a field."""
        known = list(dict.fromkeys([*FIELDS, *columns]))
        if unknown := [field for field in self.fields if field not in known]:
            listed = ", ".join(f"{{{field}}}" for field in known)
            raise DgcnError(f"The `template` has {{{unknown[0]}}}. The fields are {listed}.")
        if "caption" not in self.fields:
            raise DgcnError('The `template` needs {caption}, as in "ohwx woman, {caption}".')

    def fill(self, caption: str, facts: Facts) -> str:
        values = {**facts.columns, **{label.lower(): value for label, value in facts.lines()}}
        year = facts.columns.get("year") or exact_year(facts.date) or facts.date
        values |= {"caption": caption, "year": year}
        text, joints, last = "", list[str](), ""
        for part in self._parts:
            joints.append(part.joint)
            value = " ".join(values.get(part.field, "").split())
            if part.field and not value:
                continue
            if piece := part.before + value + part.after:
                is_fact = bool(part.field and not part.before)
                joint = max(joints, key=lambda x: ("." in x, bool(x.strip()))) if text else ""
                if last == "caption":
                    text, joint = _after_caption(text, joints, joint, piece, is_fact)
                text, joints, last = _joined(text, joint) + piece, [], part.field
        is_bare = last == "caption" and len(joints) > 1
        return _joined(text, joints[-1]).rstrip() if joints and not is_bare else text

    def applied(self, one: Description, facts: Facts) -> Description:
        caption = self.fill(one.caption, facts)
        return dataclasses.replace(
            one,
            caption=caption,
            omitted=omitted(caption, facts),
            alternatives=tuple(self.fill(text, facts) for text in one.alternatives),
            ranked=tuple(dataclasses.replace(x, text=self.fill(x.text, facts)) for x in one.ranked),
        )


def _joined(text: str, joint: str) -> str:
    """A sentence ends once."""
    return text + (joint.removeprefix(".") if _ENDS.search(text) else joint)


def _after_caption(
    text: str, joints: list[str], joint: str, piece: str, is_fact: bool
) -> tuple[str, str]:
    """Fits the caption's full stop to what follows it."""
    joint = joints[0] if joints[0].strip() or is_fact else joint
    if joint.startswith((",", ";")) or (joint.isspace() and not is_fact and piece[0].islower()):
        return text.removesuffix("."), joint
    return text, f".{joint}" if joint.isspace() and is_fact else joint

"""What a program that follows a release's docs relies on.

To break a promise, give its upgrade step in CHANGELOG.md, and take it out of the record.
"""

import copy
import functools
import json

import pytest

from dgcn_jax.config.schema import Config, flat
from tests.release.surface import PARTS, RECORDS


def gained_fields(then, now):
    """Whether both show one value of a dataclass, which has more fields now."""
    return "=" in then and now.startswith(f"{then[:-1]}, ")


STILL_HOLDS = {
    "choices": lambda then, now: now is None or (then is not None and set(then) <= set(now)),
    "range": lambda then, now: now is None or (then and now[0] <= then[0] and then[1] <= now[1]),
    "required": lambda then, now: then or not now,
    "repeats": lambda then, now: now or not then,
    "default": lambda then, now: then in (None, now) or gained_fields(then, str(now)),
    "place": lambda then, now: then in (None, now),
}
"""What may be widened. Anything else must stay as it was."""


@functools.cache
def today(part):
    return json.loads(json.dumps(PARTS[part]()))


def breaks(then, now, path=""):
    for name, before in then.items():
        if name not in now:
            yield f"{path}{name} is gone"
        elif isinstance(before, dict):
            yield from breaks(before, now[name], f"{path}{name}: ")
        elif not STILL_HOLDS.get(name, lambda a, b: a == b)(before, now[name]):
            yield f"{path}{name} was {before!r} and is now {now[name]!r}"
    # A new command may ask for anything, and an old one for nothing new.
    owners = {name.rpartition(" ")[0] for name in then}
    for name in now.keys() - then.keys():
        is_required = isinstance(now[name], dict) and now[name].get("required") is True
        if is_required and name.rpartition(" ")[0] in owners:
            yield f"{path}{name} is new, and required"


@pytest.mark.parametrize("record", sorted(RECORDS.glob("*.json")), ids=lambda path: path.stem)
@pytest.mark.parametrize("part", PARTS)
def test_all_that_a_release_offered_still_holds(record, part):
    then = json.loads(record.read_text())[part]
    assert then
    assert list(breaks(then, today(part))) == []


@pytest.mark.parametrize("record", sorted(RECORDS.glob("*.json")), ids=lambda path: path.stem)
def test_no_default_changes_since_each_stands_for_its_field_in_older_files(record):
    paper = json.loads(record.read_text())["presets"]["dual_gcn:paper"]
    paper |= {  # The preset sets these.
        "train.side_by_side": False,
        "model.label_weights": "gains",
        "curriculum.schedule": "annealing",
    }
    assert not {field for field, x in flat(Config()).items() if paper.get(field, x) != x}


@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        ("flags", lambda now: now.pop("dgcn caption --beam"), "--beam is gone"),
        ("flags", lambda now: now["dgcn evaluate --split"]["choices"].pop(), "choices"),
        ("flags", lambda now: now.update({"dgcn score --x": {"required": True}}), "required"),
        ("fields", lambda now: now["decode.beam"].update(range=[2, 9]), "range"),
        ("signatures", lambda now: now["score"]["captions"].update(place=1), "place"),
        ("signatures", lambda now: now["Regions"]["facts"].update(default="Facts()"), "default"),
        ("signatures", lambda now: now["train"].update(x={"required": True}), "required"),
    ],
)
def test_a_break_is_noticed(part, change, cause):
    changed = copy.deepcopy(today(part))
    change(changed)
    (found,) = breaks(today(part), changed)
    assert cause in found

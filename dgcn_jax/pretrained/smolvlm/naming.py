"""Puts known people and places into the caption of a base that has not learned to use them.

Given them in its prompt, it repeats them in place of a caption, or passes over them.
"""

import re

from dgcn_jax.records import Facts

_ONE = "man|woman|boy|girl|person|child|kid|lady|guy|baby|toddler|teenager|player|[a-z]+boarder"
_MANY = "people|persons|men|women|boys|girls|children|kids|ladies|guys|babies|players|crowd"
_AGE = "(?:(?:young|little|small|old|older|elderly) )*"
_PERSON = rf"an? {_AGE}(?:{_ONE})"
_NUMBERS = {2: "two", 3: "three", 4: "four", 5: "five"}
_SOMEBODY = re.compile(rf"\b({_ONE}|{_MANY}|another)\b", re.IGNORECASE)


def _with_people(caption: str, people: tuple[str, ...]) -> str:
    """It is sure who is who only if the caption begins with as many people, and has no more."""
    subjects = [" and ".join([_PERSON] * len(people))]
    if number := _NUMBERS.get(len(people)):
        subjects.append(rf"{number} {_AGE}(?:{_MANY})")
    found = re.match(rf"(?:{'|'.join(subjects)})(?=[ ,.])", caption, re.IGNORECASE)
    if not found or _SOMEBODY.search(rest := caption[found.end() :]):
        return caption
    return " and ".join(filter(None, [", ".join(people[:-1]), people[-1]])) + rest


def named(caption: str, facts: Facts) -> str:
    if facts.people:
        caption = _with_people(caption, tuple(facts.people))
    if facts.place and caption.endswith(".") and facts.place.lower() not in caption.lower():
        caption = f"{caption[:-1]} in {facts.place.removesuffix('.')}."
    return caption

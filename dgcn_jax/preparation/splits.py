"""A seeded split by image, for captions that come without one."""

from collections.abc import Collection, Mapping

from dgcn_jax.storage.digests import digest

DEFAULT_FRACTION = 0.1
MOST_BY_DEFAULT = 5000

Fractions = dict[str, float | None]
"""The share of each split that is drawn. None asks for the default."""


def size_of(fraction: float | None, images: int) -> int:
    if fraction is None:
        return min(max(round(images * DEFAULT_FRACTION), 1), MOST_BY_DEFAULT)
    return max(round(images * fraction), fraction > 0)


def hold_out(
    keys: Collection[str],
    fractions: Fractions,
    seed: int,
    known: Mapping[str, str] | None = None,
    resized: Collection[str] = (),
) -> dict[str, str]:
    """The split of each key that is not for training.

    Keys keep their `known` splits, and new ones fill what each split lacks of its share. Only for
    a `resized` split do known keys move, and then as few as will do.
    """
    known = known or {}
    ranked = sorted(keys, key=lambda key: digest(ascii((seed, key)).encode()))
    held = {key: known[key] for key in ranked if known.get(key, "train") != "train"}
    for split, fraction in fractions.items():
        size = size_of(fraction, len(keys))
        members = [key for key in ranked if held.get(key) == split]
        free = [key for key in ranked if key not in held and (key not in known or split in resized)]
        free.sort(key=lambda key: known.get(key) == "train")  # A model may have learned those.
        missing = min(size - len(members), len(keys) - len(held) - 1)
        held |= dict.fromkeys(free[: max(missing, 0)], split)
        for key in members[size:] if split in resized else ():
            del held[key]
        ranked.reverse()  # Each split starts from its own end of the ranking.
    return held

"""A stream in parts of one size."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """The last may be shorter."""
    stream = iter(items)
    return iter(lambda: list(itertools.islice(stream, size)), [])

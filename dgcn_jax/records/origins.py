"""Which photo a record is of."""

from collections.abc import Iterable

ORIGIN_FIELD = "record"


def find_origin(cells: Iterable[object]) -> str | None:
    return next((x for x in cells if isinstance(x, str) and x.startswith("photo-")), None)

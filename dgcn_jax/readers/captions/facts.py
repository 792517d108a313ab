"""The facts of a photo in a table: the columns that hold them, and their cells as written."""

import re
import unicodedata
from collections.abc import Collection, Mapping

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions.column_names import named
from dgcn_jax.readers.captions.tables import MAX_CELL_CHARACTERS, CaptionOptions, Column
from dgcn_jax.readers.names import is_photo, is_url, whole_number
from dgcn_jax.values import Facts

MAX_FACT_CHARACTERS = 10_000
# A place's parts go from the smallest to the largest. Of titles and dates, the first filled wins.
_FACTS = (
    ("title", r"title|headline|objectname"),
    ("place", r"(place|(sub)?location)(name)?|venue|where"),
    ("place", r"city|town"),
    ("place", r"stateprovince|province(state)?"),
    ("place", r"country(name)?"),
    ("people", r"(people|persons?)(inimage|shown|names?)?|who|names"),
    ("keywords", r"keywords?|tags|subjects?"),
    ("date", r"date(time)?(taken|original)|taken(on|at)?|capture(date|time)"),
    ("date", r"date(time)?|when"),
    ("date", r"date(time)?created|creat(e|ion)date"),
    ("date", r"year(taken)?"),
)
_PREFIX = r"(xmp|iptc|exif|exififd|xmpdc|dc|dcterms|dublincore|image|photo|location|facts)?"
_VAGUE = r"(names|subjects?)\d*"
_COORDINATES = re.compile(r"[\W\d_NSEW]*|.*\d(\.\d{3}|°| deg).*")


def fact_columns(columns: Collection[Column], options: CaptionOptions) -> dict[Column, str]:
    """With the fact that each holds. Beside captions, a bare `subject` may be a patient."""
    return {
        column: fact
        for fact, pattern in _FACTS
        for column in sorted(named(columns, [rf"{_PREFIX}({pattern})\d*"]))
        if options.purpose == "facts" or not named([column], [_VAGUE])
    }


def facts_in(
    cells: Mapping[Column, list[str]], columns: Mapping[Column, str], origin: str
) -> Facts:
    """Of one record's `cells`. A file's name is no fact, and nor are coordinates."""
    texts: dict[str, list[str]] = {fact: [] for fact, _ in _FACTS}
    for column, fact in columns.items():
        _check_length(cells[column], MAX_FACT_CHARACTERS, column, origin)
        texts[fact] += [text for text in cells[column] if not (is_photo(text) or is_url(text))]
    places = [part for part in texts["place"] if not _COORDINATES.fullmatch(part)]
    date = next(iter(texts["date"]), "")
    return Facts(
        title=next(iter(texts["title"]), ""),
        place=", ".join(dict.fromkeys(places)),
        people=[name for cell in texts["people"] for name in _items(cell)],
        keywords=[word for cell in texts["keywords"] for word in _keywords(cell)],
        date=str(whole_number(date) or date),  # pandas writes a year as 1987.0.
    )


def by_header(cells: Mapping[Column, list[str]], origin: str) -> dict[str, str]:
    """The cells as a template names them."""
    for column, texts in cells.items():
        _check_length(texts, MAX_CELL_CHARACTERS, column, origin)
    return {_one_line(".".join(c)).casefold(): _one_line(", ".join(cells[c])) for c in cells}


def check_date(date: str, origin: str) -> None:
    if re.fullmatch(r"\d{5}(\.\d+)?", date):
        raise DgcnError(
            f"{origin}: the date {date} looks like a spreadsheet's count of days. Format the "
            "column as dates, and save the table again."
        )


def _one_line(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.encode(errors="replace").decode().split()))


def _check_length(texts: list[str], limit: int, column: Column, origin: str) -> None:
    if sum(map(len, texts)) > limit:
        raise DgcnError(
            f"{origin}: {'.'.join(column)!r:.80} has more than {limit:,} characters, which is the "
            "limit. Shorten it."
        )


def _items(cell: str) -> list[str]:
    """A comma does not part them, since `Berg, Nils, 1901-1980` is one person."""
    return re.split(r"[;|\n\u2028]", cell)


def _keywords(cell: str) -> list[str]:
    """Commas part them where nothing else does."""
    items = _items(cell)
    return items if items[1:] else cell.split(",")

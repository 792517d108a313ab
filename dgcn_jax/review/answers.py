"""What the page may ask of a review, and the answers as JSON."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

from dgcn_jax.errors import DgcnError
from dgcn_jax.records.origins import Photo
from dgcn_jax.review import views
from dgcn_jax.review.decisions import Review
from dgcn_jax.review.entries import Entry, Outdated, Overtaken, Standing
from dgcn_jax.review.views import Replacement, View
from dgcn_jax.storage.digests import digest

PAGE = 60
"""Entries in one answer."""
Json = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Request:
    """All that the page may say. Each question reads its own part."""

    id: str = ""
    shown: str = ""
    """Stands for what was on the screen. A change is refused if that is no longer so."""
    caption: str = ""
    search: str = ""
    folder: str = ""
    sort: str = ""
    status: str = ""
    page: int = 0
    ids: list[str] = dataclasses.field(default_factory=list)
    texts: list[str] = dataclasses.field(default_factory=list)
    find: str = ""
    put: str = ""
    match_case: bool = False
    whole_words: bool = False

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.type == list[str]:
                fits = isinstance(value, list) and all(isinstance(x, str) for x in value)
            else:
                fits = type(value) is field.type
            if not fits:
                raise TypeError(field.name)

    @property
    def view(self) -> View:
        return View(self.search, self.folder, self.sort, self.status)


class Answers:
    """A question's method is called with the review held as its files now are."""

    QUESTIONS = (
        *("summary", "overview", "entry", "following", "lost", "preview"),
        *("typed", "decide", "uncheck", "accept", "replace", "undo", "restore", "forget"),
    )

    def __init__(self, review: Review, commands: Sequence[tuple[str, str]] = ()) -> None:
        """`commands` are those to run next, each after what it is for."""
        self.review, self.commands = review, commands

    def answer(self, question: str, request: Request) -> Json:
        review, photo = self.review, []
        if question == "typed":  # Even while the file cannot be read.
            review.keep_typed(request.id, request.texts)
            return {}
        if question in ("decide", "uncheck"):
            photo = [self._photo(request.id)]
        while True:
            with review.current(), contextlib.suppress(Overtaken):
                answer = getattr(self, question)(request, *photo)
                return answer | {"summary": self._summary()}

    def _photo(self, id: str) -> Photo | None:
        """A caption can be dropped even if its photo is gone."""
        with contextlib.suppress(DgcnError):
            return self.review.photo(self.review.entry(id))
        return None

    def facts(self, id: str) -> Json:
        facts = self.review.album.facts(self.review.photo(self.review.entry(id)))
        return {"lines": facts.lines(), "people": facts.people, "place": facts.place}

    def _summary(self) -> Json:
        review, counts = self.review, self.review.counts()
        unsaved = len(review.having(review.entries, "unsaved")) if review.typed else 0
        return {
            "version": review.version,
            "name": review.captions.path.absolute().name,
            "path": str(review.captions.path.absolute()),
            "total": len(review.entries),
            "counts": {standing: counts[standing] for standing in Standing} | {"unsaved": unsaved},
            "lost": len(review.lost),
            "commands": self.commands,
        }

    def summary(self, request: Request) -> Json:
        return {}

    def _brief(self, entry: Entry) -> Json:
        return {
            "id": entry.id,
            "name": entry.name,
            "picture": entry.slot.picture,
            "shown": self.review.shown(entry),
            "caption": entry.caption,
            "status": entry.standing,
            "score": entry.score if entry.score < math.inf else None,
            "doubtful": self.review.captions.suggestions(entry)[1],
            "typed": self.review.typed.get(entry.id, []),
        }

    def _visible(self, view: View) -> list[Entry]:
        return self.review.having(self.review.listed(view), view.status)

    def overview(self, request: Request) -> Json:
        entries = self._visible(request.view)
        pages = math.ceil(len(entries) / PAGE)
        page = max(min(request.page, pages - 1), 0)
        return {
            "entries": list(map(self._brief, entries[page * PAGE : (page + 1) * PAGE])),
            "found": len(entries),
            "page": page,
            "pages": pages,
            "folders": self.review.folders(),
        }

    def _whole(self, entry: Entry, view: View) -> Json:
        listed = self.review.listed(view)
        listed = listed if entry in listed else self.review.listed(View(sort=view.sort))
        place, coming = listed.index(entry), self._after(entry, view)
        return self._brief(entry) | {
            "alternatives": self.review.captions.suggestions(entry)[0],
            "earlier": self.review.earlier(entry),
            "can_uncheck": entry.standing is Standing.CHECKED or bool(entry.checks),
            "place": place,
            "among": len(listed),
            "previous": listed[place - 1].id,
            "next": listed[(place + 1) % len(listed)].id,
            "coming": coming and self._brief(coming),
        }

    def _after(self, entry: Entry | None, view: View) -> Entry | None:
        """The next that is unchecked, or that has the view's status. The search goes round."""
        listed = self.review.listed(view._replace(search="") if entry else view)
        start = listed.index(entry) + 1 if entry and entry in listed else 0
        for part in (listed[start : start + PAGE], listed[start + PAGE :], listed[:start]):
            having = self.review.having(part, view.status or Standing.UNCHECKED)
            for other in views.found(having, view):
                if other is not entry:
                    return other
        return None

    def entry(self, request: Request) -> Json:
        return {"entry": self._whole(self.review.entry(request.id), request.view)}

    def following(self, request: Request) -> Json:
        """With no id, the first."""
        return self._following(self.review.entry(request.id) if request.id else None, request.view)

    def _following(self, entry: Entry | None, view: View) -> Json:
        following = self._after(entry, view)
        return {"entry": following and self._whole(following, view)}

    def decide(self, request: Request, photo: Photo | None) -> Json:
        entry = self.review.as_shown(request.id, request.shown)
        self.review.decide(entry, request.caption, photo)
        return self._following(entry, request.view) | {"decided": self._brief(entry)}

    def uncheck(self, request: Request, photo: Photo | None) -> Json:
        self.review.uncheck(self.review.as_shown(request.id, request.shown), photo)
        return self.entry(request)

    def accept(self, request: Request) -> Json:
        """`texts` are what stands for each of the `ids`."""
        pairs = zip(request.ids, request.texts, strict=False)
        return {"count": self.review.accept([self.review.as_shown(*pair) for pair in pairs])}

    def _replaced(self, request: Request) -> tuple[Replacement, dict[Entry, str]]:
        """It drops no caption."""
        rule = Replacement(request.find, request.put, request.match_case, request.whole_words)
        pairs = ((entry, rule.of(entry.caption)) for entry in self._visible(request.view))
        return rule, {entry: new for entry, new in pairs if new != entry.caption and new.strip()}

    def preview(self, request: Request) -> Json:
        rule, new = self._replaced(request)
        some = [self._brief(x) | {"pieces": rule.pieces(x.caption)} for x in _page(new, request)]
        return {"count": len(new), "entries": some, "shown": _digest(new.items())}

    def replace(self, request: Request) -> Json:
        new = self._replaced(request)[1]
        if _digest(new.items()) != request.shown:
            raise Outdated("The captions have changed since the preview. Look at it again.")
        self.review.reword(new)
        return {"count": len(new)}

    def undo(self, request: Request) -> Json:
        undone = self.review.undo()
        return {"count": len(undone), "id": undone[0].id, "name": undone[0].name}

    def _lost(self) -> dict[Entry, str]:
        return {x: trail[-1].slot.held.text.strip() for x, trail in self.review.lost.items()}

    def lost(self, request: Request) -> Json:
        lost = self._lost()
        some = [self._brief(entry) | {"decided": lost[entry]} for entry in _page(lost, request)]
        return {"count": len(lost), "entries": some, "shown": _digest(lost.items())}

    def _count_lost(self, request: Request) -> Json:
        if _digest(self._lost().items()) != request.shown:
            raise Outdated("The file has changed again. Look at the list once more.")
        return {"count": len(self.review.lost)}

    def restore(self, request: Request) -> Json:
        answer = self._count_lost(request)
        self.review.restore()
        return answer

    def forget(self, request: Request) -> Json:
        answer = self._count_lost(request)
        self.review.forget()
        return answer


def _page(entries: Iterable[Entry], request: Request) -> list[Entry]:
    return list(entries)[request.page * PAGE : (request.page + 1) * PAGE]


def _digest(changes: Iterable[tuple[Entry, str]]) -> str:
    return digest(json.dumps([(x.id, x.caption, new) for x, new in changes]).encode())[:16]

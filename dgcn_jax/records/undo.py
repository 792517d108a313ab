"""Takes back the last decision in a result file, or in a folder of text sidecars."""

from pathlib import Path

from dgcn_jax.errors import DgcnError
from dgcn_jax.records import history
from dgcn_jax.records.history import Change, Held, Slot
from dgcn_jax.records.ledger import Ledgers
from dgcn_jax.records.origins import find_origin
from dgcn_jax.records.record import MARK_FIELD, Mark, find_mark
from dgcn_jax.records.result_layouts import layout_of
from dgcn_jax.records.rewriting import rewrite, taking_turns
from dgcn_jax.records.text_sidecars import read_text, sidecars_below, write_sidecar


def undo(path: Path) -> list[Change]:
    """The changes that were taken back. A caption that a person has changed since stays."""
    if not path.exists():
        raise DgcnError(f"There is no file or folder {path}.")
    undone = _in_sidecars(path) if path.is_dir() else _in_result_file(path)
    if not undone:
        raise DgcnError(f"There is no decision to undo in {path}, of yours on this machine.")
    history.mark_undone(undone)
    return undone


def _in_result_file(path: Path) -> list[Change]:
    if not (layout := layout_of(path)):
        raise DgcnError(f"{path} is no .csv, .jsonl or .json, and no folder of text sidecars.")
    changes: dict[int, Change] = {}

    def restored(content: bytes) -> str:
        nonlocal changes
        try:
            rows = layout.read(text := content.decode("utf-8-sig"))
        except (ValueError, TypeError, RecursionError) as error:
            raise DgcnError(f"Cannot read {path}: {error}.") from None
        if not (changes := history.last_decision([row.slot(path) for row in rows])):
            return content.decode()
        for place, change in changes.items():
            fields = {"caption": change.before.text, MARK_FIELD: change.before.mark}
            rows[place] = layout.row(fields, rows[place])
        return layout.text([row.raw for row in rows]) if text else ""

    rewrite(path, restored)
    return list(changes.values())


def _in_sidecars(folder: Path) -> list[Change]:
    ledgers = Ledgers()
    written = [(file, entry) for file, entry in sidecars_below(folder, ledgers) if entry.mark.text]
    slots = []
    for file, entry in written:
        picture = (origin := find_origin([entry.origin])) and origin.picture
        held = Held(read_text(file), str(entry.mark))
        slots.append(Slot(file, file.name, picture.digest if picture else "", held))
    undone = []
    for place, change in history.last_decision(slots).items():
        (file, entry), (text, mark) = written[place], change.before
        # A person's text gets no mark. One that they had dropped is still dropped.
        entry = entry._replace(mark=find_mark([mark]) if text.strip() else Mark.of(""))
        with taking_turns(file.parent):
            if write_sidecar(file, slots[place].held.text, text, entry, ledgers):
                undone.append(change)
    return undone

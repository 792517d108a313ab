"""SIGTERM and Ctrl-C, held back until training has saved its work."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

from dgcn_jax.errors import Interrupted

SIGNALS = (signal.SIGTERM, signal.SIGINT)


@contextlib.contextmanager
def deferred_signals() -> Iterator[Callable[[], int]]:
    """Yields a function that gives the signal received, or 0. A second Ctrl-C does not wait."""
    received = 0

    def note(number: int, _: object) -> None:
        nonlocal received
        if number == received == signal.SIGINT:
            raise Interrupted(number)
        received = number

    # Python hands signals to the main thread alone.
    heard = SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in heard}
    try:
        yield lambda: received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        raise Interrupted(received)

"""The one exception that users are meant to see."""


class DgcnError(Exception):
    """Bad input or an impossible setting. The message names the cause and the fix."""


class Interrupted(KeyboardInterrupt):
    """Training was stopped by a signal."""

    def __init__(self, signal: int, by_all_hosts: bool = False) -> None:
        self.signal, self.by_all_hosts = signal, by_all_hosts

"""The one exception that users are meant to see."""


class DgcnError(Exception):
    """Bad input or an impossible setting. Its parts are the cause and, if apart, the fix.

    Like every message, it names an option by its Python keyword in backticks: `feature_ids`,
    `search=beam` or `config.train.epochs=5`. The command line shows those as its flags.
    """

    def __str__(self) -> str:
        return " ".join(map(str, self.args))


class Interrupted(KeyboardInterrupt):
    """Training was stopped by a signal."""

    def __init__(self, signal: int, by_all_hosts: bool = False) -> None:
        self.signal, self.by_all_hosts = signal, by_all_hosts

"""Messages name options as Python does. The command line shows them as its flags."""

import argparse
import re
from collections.abc import Callable

_OPTION = re.compile(r"`(?P<name>config\.[\w.]+|\w+)(=(?P<value>[^`]*))?`")


def flag_spelling(*parsers: argparse.ArgumentParser) -> Callable[[str], str]:
    """Turns `feature_ids=name` into --feature-ids name, if one of the parsers has that flag."""
    actions = [action for parser in parsers for action in parser._actions if action.option_strings]
    flags = {action.dest: action.option_strings[-1] for action in actions}

    def as_flag(found: re.Match[str]) -> str:
        name, value = found["name"], found["value"]
        if name.startswith("config."):
            return f"--{name}" if value is None else f"--{name}={value}"
        if name not in flags:
            return found[0]
        return flags[name] if value in (None, "True") else f"{flags[name]} {value}"

    return lambda text: _OPTION.sub(as_flag, text)

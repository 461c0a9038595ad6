"""Writes docs/keys.md and docs/commands.md from their declarations: python docs/write_reference.py"""

import argparse
from pathlib import Path

from yolojax.cli.arguments import build_parser
from yolojax.config.keys import KEYS
from yolojax.config.schema import KeyScope
from yolojax.study.experiment import format_value

OPENING = """# Config keys

This page is written from [keys.py](../yolojax/config/keys.py) by `docs/write_reference.py`. The named configs
build on these defaults, and `yolojax config NAME_OR_RUN` shows their values.
[config.md](config.md) says how to set them.
"""
COMMANDS = """# Commands

This page is written from [arguments.py](../yolojax/cli/arguments.py) by `docs/write_reference.py`.
Every command takes `--json`, and then prints its result as JSON. Results go to stdout, and progress goes to stderr.
The exit status is 2 for a mistake in the input, and 1 for a run that diverged or could not be saved.
`train`, `sweep`, `inspect` and `config` set any [key](keys.md) with `--config.KEY=VALUE`.
A flag that several commands share is explained under the first.
"""
SECTIONS = {
    KeyScope.TRAINING: ("Keys that decide training", "These are part of a [run's identity](runs.md#identity)."),
    KeyScope.INFERENCE: (
        "Keys that decide scoring",
        "Changing one on a finished run, or varying one in a sweep, scores the same weights again.",
    ),
    KeyScope.NOTHING: ("Keys that change no run", "These may differ each time that a run is resumed."),
}


def keys_page() -> str:
    lines = [OPENING]
    for affects, (title, about) in SECTIONS.items():
        lines += [f"## {title}\n\n{about}\n", "| Key | Default | Meaning |", "|---|---|---|"]
        for name, key in KEYS.items():
            label = f"[`{name}`]({key.see})" if key.see else f"`{name}`"
            lines += [f"| {label} | `{format_value(key.default)}` | {key.help} |"] if key.scope is affects else []
        lines.append("")
    return "\n".join(lines)


def commands_page() -> str:
    (commands,) = (action.choices for action in build_parser()._actions if action.choices)
    lines, explained_rows = [COMMANDS], set()
    for name, command in commands.items():
        rows = {_row(action): action for action in command._actions if action.dest not in ("help", "json")}
        shared = [row for row, action in rows.items() if row in explained_rows and action.option_strings]
        flags = ", ".join(f"`{rows[row].option_strings[0]}`" for row in shared)
        epilog = None if command.epilog == commands["train"].epilog else command.epilog
        sentences = command.description, epilog, flags and f"It also takes {flags}."
        lines += [f"## {name}\n", " ".join(filter(None, sentences)) + "\n"]
        if new_rows := [row for row in rows if row not in shared]:
            lines += ["| Argument | Meaning |", "|---|---|", *new_rows, ""]
        explained_rows |= rows.keys()
    return "\n".join(lines)


def _row(action: argparse.Action) -> str:
    value = action.metavar or "|".join(action.choices or [action.dest.upper()])
    if not action.option_strings:
        usage = {"?": f"[{value}]", "+": f"{value} ..."}.get(action.nargs, value)
    else:
        usage = action.option_strings[0] + {0: "", "?": f"[={value}]"}.get(action.nargs, f"={value}")
    return "| `{}` | {} |".format(usage.replace("|", "\\|"), action.help % vars(action))


PAGES = {"keys.md": keys_page, "commands.md": commands_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        Path(__file__).with_name(file).write_text(page())

"""The options that describe a job, which `submit`, `run` and `clone` share."""

import re
from typing import Any

import click

from actorsched.cli import completers
from actorsched.cli.common import Decorator, folder_option, scheduling_options, together
from actorsched.client.submitting import keywords
from actorsched.nodes.protocol.errors import BadInput

_LIKE_VALUES = re.compile(r"[\w-]+=\S*|[0-9.][0-9.,e-]*|,\S*")
LIKE_IDS = re.compile(r"[0-9][0-9.,-]*")


def _path_option(name: str, metavar: str, text: str) -> Decorator:
    return click.option(name, metavar=metavar, help=text, shell_complete=completers.files)


job_options = together(
    click.option("--name", help="A label for lists and filters [the program's name]."),
    scheduling_options,
    click.option(
        "--after",
        multiple=True,
        metavar="JOBS",
        shell_complete=completers.jobs,
        help="Start once these succeed, as in 12,14-16.",
    ),
    click.option(
        "--after-any",
        multiple=True,
        metavar="JOBS",
        shell_complete=completers.jobs,
        help="Start once these finish, however they do.",
    ),
    click.option("--hold", is_flag=True, help="Do not start it until it is released."),
    _path_option("--cwd", "FOLDER", "Where it runs [here]; takes placeholders."),
    click.option("--env", multiple=True, metavar="K=V", help="Set a variable, on top of yours."),
    _path_option("--output", "PATH", "Write stdout there; takes {id} and {attempt} too."),
    _path_option("--error", "PATH", "The same for stderr."),
    _path_option("--snapshot", "FOLDER", "Run in a copy, made there now, of git's files."),
    click.option("--shell", is_flag=True, help="Run the command as a shell script."),
    click.option("--array", metavar="INDICES", help="A job for each {index} of 1-100, 1,5,9 or 0-99:10."),
    _path_option("--each-line", "FILE", "A job for each {line} of the file; - is stdin."),
    click.option(
        "--sweep", multiple=True, metavar="NAME=A,B", help="A job for each {NAME}; several make a grid."
    ),
    _path_option("--each-row", "FILE", "A job for each row of a CSV file, with its {column}s."),
    _path_option("--commands", "FILE", "A job for each shell command in the file."),
    folder_option,
    click.argument("command", nargs=-1, type=click.UNPROCESSED, shell_complete=completers.files),
)


def as_keywords(command: tuple[str, ...], options: dict[str, Any]) -> Any:
    """It gives the options as Python takes them, with None for those that were not typed."""
    for pair in options["env"]:
        if "=" not in pair:
            raise BadInput(f"--env takes NAME=VALUE, not {pair!r}")
    for name in "after", "after_any":
        # Blanks come from `--after "$(cat ids)"`.
        options[name] = [",".join(word.split()) for word in options[name]]
        if options[name] and command and LIKE_IDS.fullmatch(command[0]):
            flag = f"{keywords.flag(name)} {options[name][-1]},{command[0]}"
            raise BadInput(f"{command[0]} would be taken for the program; join ids with commas: {flag}")
    if options["sweep"] and "--" in command[1:] and _LIKE_VALUES.fullmatch(command[0]):
        advice = "give each name its own --sweep, and join its values with commas"
        raise BadInput(f"{command[0]} would be taken for the program; {advice}")
    options["env"] = dict(pair.split("=", 1) for pair in options["env"])
    untyped = {name: None for name in ("after", "after_any", "sweep", "shell") if not options[name]}
    return options | untyped

"""The program of a shell script's first command, where nothing of the script runs if that is missing."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

_SHELLS = frozenset(folder + name for folder in ("", "/bin/", "/usr/bin/") for name in ("sh", "bash", "dash"))
# What dash or bash runs without a look at the PATH.
_OWN = frozenset(
    """. : ! [ [[ alias bg bind break builtin caller case cd chdir command compgen complete compopt continue
    coproc declare dirs disown echo enable eval exec exit export false fc fg for function getopts hash help
    history if jobs kill let local logout mapfile popd printf pushd pwd read readarray readonly return select
    set shift shopt source suspend test time times trap true type typeset ulimit umask unalias unset until
    wait while""".split()  # noqa: SIM905
)
# Atomic groups keep the matching linear. Possessive repeats would too, but Python 3.11.2 gets them wrong.
_NAME = r"(?>[A-Za-z_][A-Za-z0-9_]*)"
_VARIABLE = rf"\$(?:{_NAME}|\{{{_NAME}\}})"
_EXPANSION = rf"(?:{_VARIABLE}|\$[0-9@*])"  # None of these can run anything.
_QUOTED = rf"""\\[^\n]|'[^']*'|"(?>(?:[^"\\$`]|\\.|{_EXPANSION})*)\""""
_WORD = rf"""(?!\#)(?>(?:[^ \t\n;&|<>()'"\\$`]|{_QUOTED}|{_EXPANSION})+)"""
_GAP = r"(?>(?:[ \t](?:\\\n)?)+)"
_REDIRECTION = rf"[0-9]?(?:>>|[<>]&?)(?:{_GAP})?{_WORD}"
_REST = rf"(?>(?:(?:{_GAP})?{_REDIRECTION}|{_GAP}{_WORD})*(?:{_GAP})?)"
_NOTHING = r"(?>(?:[ \t\n]|\#[^\n]*)*)"
_COMMAND = _NOTHING + _WORD + _REST
_SCRIPT = re.compile(
    rf"{_NOTHING}(?>(?:(?!PATH=){_NAME}=(?:{_WORD})?{_GAP})*(?:exec{_GAP})?)"
    rf"(?!{_NAME}\+?=|-)(?P<program>{_WORD})(?![<>]){_REST}"
    rf"(?>(?:&&{_COMMAND}(?:\|{_COMMAND})*)*);?{_NOTHING}",  # After `&&` a pipe is skipped as well.
    re.DOTALL,
)
_PLAIN = r"[\w/.+,:@%=-]"
_PART = re.compile(
    rf"""(?P<bare>{_PLAIN}+)|'(?P<single>[^']*)'|(?P<variable>{_VARIABLE})"""
    rf"""|"(?P<double>(?:[^"\\$`]|{_VARIABLE})*)\""""
)


def script_of(argv: Sequence[str]) -> str | None:
    return argv[2] if len(argv) > 2 and argv[1] == "-c" and argv[0] in _SHELLS else None


@lru_cache(maxsize=64)
def word(script: str) -> str | None:
    """As it is written. None if more may run, or only a full parser could tell."""
    found = _SCRIPT.fullmatch(script)
    return found["program"] if found and found["program"] not in _OWN else None


def program(script: str, variables: Mapping[str, str]) -> str | None:
    """What the shell looks for, given its environment."""
    if (written := word(script)) is None or "BASH_ENV" in variables:
        return None
    if written.startswith("~/"):
        written = '"$HOME"' + written[1:]
    name, at = "", 0
    while at < len(written):
        if (part := _PART.match(written, at)) is None:
            return None
        text, at = part[part.lastgroup or 0], part.end()
        if part.lastgroup in ("variable", "double"):
            try:
                text = re.sub(_VARIABLE, lambda it: variables[it[0].strip("${}")], text)
            except KeyError:  # The shell may have set it.
                return None
        if part.lastgroup == "variable" and not re.fullmatch(f"{_PLAIN}+", text):  # It would be split.
            return None
        name += text
    functions = f"BASH_FUNC_{name}%%", f"BASH_FUNC_{name}()", "BASH_FUNC_command_not_found_handle%%"
    return None if not name or name in _OWN or any(function in variables for function in functions) else name

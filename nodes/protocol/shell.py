"""Just enough of the shell's grammar to put a value into a script so that it stays one piece of text."""

import re
from collections.abc import Callable, Iterator, Sequence

Quote = Callable[[str], str]

_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "ash", "mksh"})
_TAKES_A_VALUE = re.compile(r"[-+][a-zA-Z]*[oO]|--rcfile|--init-file")
_HEREDOC = re.compile(r"<<-?[ \t]*\\?(['\"]?)([^\s;&|<>()'\"]+)\1")
_CASE = re.compile(r"(?<![\w-])case\s")

# What opens a context, and what closes it.
_CLOSERS = {"$((": "))", "((": "))", "$(": ")", "${": "}", "$[": "]", "$'": "'", "(": ")"}
_CLOSERS |= {quote: quote for quote in "'\"`"}
_IN_DOUBLE_QUOTES = ("$((", "$(", "${", "$[", "`")
_UNSAFE = {"$((": "$((…))", "((": "((…))", "${": "${…}", "$[": "$[…]", "$'": "$'…'", "`": "backquotes"}


class CannotQuote(ValueError):
    """Its argument names the construct."""


def script_position(argv: Sequence[str]) -> int | None:
    """Which argument is the script of `sh -c`, also in `env A=1 bash -eo pipefail -c SCRIPT`."""
    for start, word in enumerate(argv):
        if word.rpartition("/")[2] not in _SHELLS:
            continue
        position, has_script = start + 1, False
        while position < len(argv) and (option := argv[position]).startswith(("-", "+")):
            has_script |= "c" in option and not option.startswith("--")
            position += 2 if _TAKES_A_VALUE.fullmatch(option) else 1
            if option == "--":
                break
        if has_script and position < len(argv):
            return position
    return None


def quoting(script: str, placeholder: re.Pattern[str]) -> Iterator[tuple[re.Match[str], Quote | CannotQuote]]:
    """Each placeholder outside comments, with the quoting that its place in the script needs."""
    stack: list[str] = []
    heredocs: list[str] = []
    body_ends = at = 0
    unsure = ""
    while at < len(script):
        inside, char = stack[-1] if stack else "", script[at]
        if match := placeholder.match(script, at):
            unsafe = "a here-document" if at < body_ends else unsure
            unsafe = next((_UNSAFE[opener] for opener in stack if opener in _UNSAFE), unsafe)
            yield match, CannotQuote(unsafe) if unsafe else _QUOTES.get(inside, _bare)
            at = match.end()
        elif at < body_ends:
            at += 1
        elif char == "\\" and inside != "'":
            at += 2
        elif inside and script.startswith(_CLOSERS[inside], at):
            at += len(_CLOSERS[stack.pop()])
        elif inside in ("'", "$'", "`"):
            at += 1
        elif opener := _opener(script, at, inside):
            stack.append(opener)
            at += len(opener)
        elif inside not in ("", "(", "$("):
            at += 1
        elif char == "#" and _starts_a_word(script, at):
            at = end if (end := script.find("\n", at)) >= 0 else len(script)
        elif script.startswith("<<<", at):
            at += 3
        elif heredoc := _HEREDOC.match(script, at):
            heredocs.append(heredoc[2])
            at = heredoc.end()
        else:
            if char == "\n" and heredocs:
                body_ends = _end_of_heredocs(script, at + 1, heredocs)
                heredocs.clear()
            elif '"' in stack and _CASE.match(script, at):  # Its patterns have unmatched parentheses.
                unsure = 'a script with `case` inside "$(…)"'
            at += 1


def _opener(script: str, at: int, inside: str) -> str | None:
    openers = _IN_DOUBLE_QUOTES if inside == '"' else _CLOSERS
    return next((opener for opener in openers if script.startswith(opener, at)), None)


def _starts_a_word(script: str, at: int) -> bool:
    return at == 0 or (script[at - 1] in " \t\n;&|(" and script[at - 2 : at - 1] != "\\")


def _end_of_heredocs(script: str, at: int, words: list[str]) -> int:
    for word in words:
        end = re.compile(rf"^\t*{re.escape(word)}$", re.MULTILINE).search(script, at)
        at = end.end() if end else len(script)
    return at


def _in_single_quotes(value: str) -> str:
    return value.replace("'", "'\\''")


def _bare(value: str) -> str:
    return f"'{_in_single_quotes(value)}'"  # Always quoted, or `if` and `a=b` would be syntax.


def _in_double_quotes(value: str) -> str:
    return f'"{_bare(value)}"'  # Leaving the quotes also ends a `$name` just before it.


_QUOTES: dict[str, Quote] = {"'": _in_single_quotes, '"': _in_double_quotes}

"""Just enough of the shell's grammar to put a value into a script so that it stays one piece of text.

Where dash and bash read a script differently, or only a full parser could tell, nothing later is quoted.
"""

import re
from collections.abc import Callable, Iterator, Sequence

Quote = Callable[[str], str]

SH = "/bin/sh", "-c"

_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "ash", "mksh"})
_HEREDOC = re.compile(r"<<(-?)[ \t]*(\\?)(['\"]?)([\w.:+=!@%^,/-]+)\3(?=[ \t\n;&|<>)]|$)")
_CASE = re.compile(r"case\s")
_PLAIN_SUBSCRIPT = re.compile(r'\[(?:[\w$@*+ -]|"[\w$ ]*"|\$\{\w+\}|\{index\})*\]')
_BETWEEN_WORDS = " \t\n;&|<>()"

_DEEPEST = 64  # Each step looks through all that is open.
# What opens a context, and what closes it.
_CLOSERS = {"$((": "))", "((": "))", "$(": ")", "${": "}", "$[": "]", "$'": "'", "(": ")", "[": "]"}
_CLOSERS |= {quote: quote for quote in "'\"`"}
_EXPANSIONS = ("$((", "$(", "${", "$[", "`")
_QUOTINGS = ("$'", "'", '"')
_OPENERS = {
    '"': _EXPANSIONS,
    "${": (*_EXPANSIONS, *_QUOTINGS),
    **dict.fromkeys(("$((", "(("), (*_EXPANSIONS, *_QUOTINGS, "(")),
    **dict.fromkeys(("$[", "["), (*_EXPANSIONS, *_QUOTINGS, "[")),
    **dict.fromkeys(("", "(", "$("), (*_EXPANSIONS, *_QUOTINGS, "((", "(")),
    **dict.fromkeys(("'", "$'", "`"), ()),
}
_COMMANDS = frozenset({"", "(", "$("})
_ARITHMETIC = frozenset({"$((", "((", "$[", "["})
_UNSAFE = {"$((": "$((…))", "((": "((…))", "${": "${…}", "$[": "$[…]", "$'": "$'…'", "`": "backquotes"}


class CannotQuote(ValueError):
    """Its argument says where the placeholder stands, as in "in backquotes"."""


def script_positions(argv: Sequence[str]) -> Iterator[int]:
    """Which arguments are scripts of `sh -c`, also in `env A=1 bash -eo pipefail -c SCRIPT`."""
    position = 0
    for start, word in enumerate(argv):
        if start < position or word.rpartition("/")[2] not in _SHELLS:
            continue
        position, has_script = start + 1, False
        while position < len(argv) and (option := argv[position]).startswith(("-", "+")):
            position += 1
            if option in ("-", "--"):
                break
            if option.startswith("--"):
                position += option in ("--rcfile", "--init-file")
            else:
                has_script |= "c" in option
                position += option.lower().count("o")  # Each takes a value.
        if has_script and position < len(argv):
            yield position


def quoting(script: str, placeholder: re.Pattern[str]) -> Iterator[tuple[re.Match[str], Quote | CannotQuote]]:
    """Each placeholder outside comments, with the quoting that its place in the script needs."""
    scanner = _Scanner(script)
    while scanner.at < len(script):
        if match := placeholder.match(script, scanner.at):
            yield match, scanner.quote()
            scanner.at, scanner.before = match.end(), "x"
        else:
            scanner.step()


class _Scanner:
    def __init__(self, script: str) -> None:
        self.script, self.at = script, 0
        self.before = " "  # The last operator or blank; anything else within a word.
        self._stack: list[str] = []
        self._heredocs: list[re.Match[str]] = []  # Announced, and their bodies begin on the next line.
        self._heredoc_depth = self._body_ends = 0
        self._duplicating: list[int] = []  # The depths at which the word after a `>&` is being read.
        self._lost_after = ""
        self._is_body = False
        self._last_newline = script.rfind("\n")
        self._last_subscript = max(script.rfind("]="), script.rfind("]+="))

    def quote(self) -> Quote | CannotQuote:
        if self.at < self._body_ends:
            return CannotQuote("in a here-document")
        if self._lost_after:
            return CannotQuote(f"after {self._lost_after}")
        if unsafe := next((_UNSAFE[opener] for opener in self._stack if opener in _UNSAFE), None):
            return CannotQuote(f"in {unsafe}")
        if self._duplicating:  # Bash expands that word a second time, after it has removed the quotes.
            return CannotQuote("after >&")
        return _QUOTES.get(self._stack[-1] if self._stack else "", _bare)

    def step(self) -> None:
        script, at = self.script, self.at
        inside = self._stack[-1] if self._stack else ""
        if at < self._body_ends or self._lost_after:
            self.at += 1
        elif script[at] == "\\" and inside != "'":
            self._escape(inside)
        elif inside and script.startswith(_CLOSERS[inside], at):
            self._close()
        elif script.startswith("$$", at) and _OPENERS[inside]:
            if script.startswith(("(", "{", "[", "'"), at + 2):
                self._lost_after = script[at : at + 3]
            self.at, self.before = at + 2, "x"
        elif opener := next((opener for opener in _OPENERS[inside] if script.startswith(opener, at)), None):
            self._open(opener)
        elif (
            not _ARITHMETIC.isdisjoint(self._stack) and inside not in _QUOTINGS and self._is_not_arithmetic()
        ):
            self._lost_after = "a `((` or `$[` that may not be arithmetic"
        elif inside in _COMMANDS:
            self._in_command()
        else:
            self.at += 1

    def _escape(self, inside: str) -> None:
        escaped = self.script[self.at + 1 : self.at + 2]
        if inside == "$'" and escaped == "'":
            self._lost_after = "\\' in $'…'"
        elif escaped != "\n":
            self.before = "x"
        elif self.script[self.at - 1 : self.at] in ("$", "<", ">", "("):
            self._lost_after = "a line that is continued within an operator"
        self.at += 2

    def _open(self, opener: str) -> None:
        stack = self._stack
        if opener in _QUOTINGS and stack and stack[-1] in _ARITHMETIC and opener != '"':
            self._lost_after = "a single quote in arithmetic"
        elif opener in _QUOTINGS and stack[-1:] == ["$["] and '"' in stack:
            self._lost_after = 'a quote in "$[…]"'
        elif opener in ("'", "$'") and stack[-1:] == ["${"] and not _COMMANDS.issuperset(stack[:-1]):
            self._lost_after = 'a single quote in "${…}"'
        elif len(stack) >= _DEEPEST:
            self._lost_after = f"more than {_DEEPEST} levels of brackets and quotes"
        stack.append(opener)
        self.at, self.before = self.at + len(opener), " " if opener == "$(" else "("

    def _close(self) -> None:
        closer = _CLOSERS[self._stack.pop()]
        self.at, self.before = self.at + len(closer), closer[0] if closer[0] == ")" else "x"
        if self._heredocs and len(self._stack) < self._heredoc_depth:
            self._lost_after = "a here-document that begins outside its parentheses"
        while self._duplicating and self._duplicating[-1] > len(self._stack):
            self._duplicating.pop()

    def _is_not_arithmetic(self) -> bool:
        char, inside = self.script[self.at], self._stack[-1]
        if self.script.startswith("<<", self.at):  # To dash, `((` is two subshells.
            return "$((" not in self._stack and self._last_newline > self.at
        if char == "#":  # As in `$#` and `16#ff`, or else a comment.
            return self.script[self.at - 1] in _BETWEEN_WORDS
        return (char == ")" and inside != "${") or _CASE.match(self.script, self.at) is not None

    def _in_command(self) -> None:
        script, at, char, before = self.script, self.at, self.script[self.at], self.before
        starts_a_word = before in _BETWEEN_WORDS
        if char in _BETWEEN_WORDS and before not in " \t&" and self._duplicating[-1:] == [len(self._stack)]:
            self._duplicating.pop()
        self.at, self.before = at + 1, char
        if char == "#" and starts_a_word:
            self._comment(at, before)
        elif script.startswith("<<<", at):
            self.at = at + 3
        elif script.startswith("<<", at):
            self._heredoc(at)
        elif script.startswith(">&", at):
            self._duplicating.append(len(self._stack))
            self.at, self.before = at + 2, "&"
        elif char == "\n" and self._heredocs:
            self._skip_bodies()
        elif char == "[" and (not starts_a_word or self._stack[-1:] == ["("]):
            # Bash does arithmetic on the subscript of `a[…]=1` and `a=([…]=1)`, quoted or not.
            if not _PLAIN_SUBSCRIPT.match(script, at) and self._last_subscript > at:
                self._lost_after = "the `[` of what may be an array's subscript"
        elif _CASE.match(script, at) and starts_a_word and (self._duplicating or {*self._stack} - _COMMANDS):
            self._lost_after = '`case` inside "$(…)"'  # Its patterns have unmatched parentheses.

    def _comment(self, at: int, before: str) -> None:
        if before in "()|<>":  # `(a)#b` is a comment, but `<(a)#b` is not.
            self._lost_after = f"`{before}#`"
        else:
            self.at = end if (end := self.script.find("\n", at)) >= 0 else len(self.script)

    def _heredoc(self, at: int) -> None:
        heredoc = _HEREDOC.match(self.script, at)
        if heredoc is None or (heredoc[2] and heredoc[3]):
            self._lost_after = "a here-document whose delimiter is not a plain word"
        elif self._is_body or (self._heredocs and self._heredoc_depth != len(self._stack)):
            self._lost_after = "nested here-documents"
        else:
            self._heredocs.append(heredoc)
            self.at, self.before, self._heredoc_depth = heredoc.end(), "x", len(self._stack)

    def _skip_bodies(self) -> None:
        script, at = self.script, self.at
        is_sure = len(self._stack) == self._heredoc_depth
        for heredoc in self._heredocs:
            strips_tabs, backslash, quote, word = heredoc.groups()
            word, indent = re.escape(word), "\t*" if strips_tabs else ""
            end = re.compile(rf"^{indent}{word}$", re.MULTILINE).search(script, at)
            body = script[at : end.start() if end else None]
            if self._stack and re.search(rf"^{indent}{word}.*\)", body, re.MULTILINE):
                is_sure = False  # Bash ends it there.
            if not (backslash or quote) and not _Scanner(body).ends_plainly():
                is_sure = False
            at = end.end() if end else len(script)
        self._body_ends = at
        self._heredocs.clear()
        if not is_sure:
            self._lost_after = "a here-document whose end is unclear"

    def ends_plainly(self) -> bool:
        """Of a here-document's body. A continued line or an open substitution may hide the delimiter."""
        self._is_body, self._stack = True, ['"']
        while self.at < len(self.script):
            if self._stack == ['"'] and self.script[self.at] == '"':
                self.at += 1
            else:
                self.step()
        return self._stack == ['"'] and not self._lost_after and not self.script.endswith("\\\n")


def _in_single_quotes(value: str) -> str:
    return value.replace("'", "'\\''")


def _bare(value: str) -> str:
    return f"'{_in_single_quotes(value)}'"  # Always quoted, or `if` and `a=b` would be syntax.


def _in_double_quotes(value: str) -> str:
    return f'"{_bare(value)}"'  # Leaving the quotes also ends a `$name` just before it.


_QUOTES: dict[str, Quote] = {"'": _in_single_quotes, '"': _in_double_quotes}

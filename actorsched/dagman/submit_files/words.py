"""The two syntaxes of `arguments` and `environment`. A value that starts with a quote is in the new one."""

import re

from actorsched.dagman.text import Mistake, Place

_BLANKS = re.compile(r"[ \t\n]+")
_NEW = re.compile(r'"((?>(?:[^"]|"")*))"')
_WORD = re.compile(r"(?>(?:[^ \t\n']|'(?>(?:[^']|'')*)')+)|(')")
_GROUP = re.compile(r"'((?>(?:[^']|'')*))'")
_BARE_QUOTE = re.compile(r'(?<!\\)"')


def split_arguments(value: str, place: Place | None) -> list[str]:
    if value.startswith('"'):
        return _split_new(value, "arguments", place)
    if '"' in value and _BARE_QUOTE.search(value):
        advice = """to pass a word with blanks, write arguments = "one 'two words'\""""
        raise Mistake(place, f"arguments has a bare double quote; {advice}")
    return [word.replace('\\"', '"') for word in _BLANKS.split(value) if word]


def split_environment(value: str, place: Place | None) -> dict[str, str]:
    if value.startswith('"'):
        entries = _split_new(value, "environment", place)
    else:
        entries = [entry.lstrip() for entry in value.split(";") if entry.strip()]
    variables = {}
    for entry in entries:
        name, equals, content = entry.partition("=")
        if not (name and equals):
            raise Mistake(place, f"an environment has entries of NAME=value, not {entry!r}")
        variables[name] = content
    return variables


def _split_new(value: str, what: str, place: Place | None) -> list[str]:
    if not (match := _NEW.fullmatch(value)):
        advice = "group words with single quotes, and write a double quote twice"
        raise Mistake(place, f"{what} starts with a double quote, so must be enclosed in one pair; {advice}")
    words = []
    for word in _WORD.finditer(match[1].replace('""', '"')):
        if word[1]:
            raise Mistake(place, f"{what} has a single quote that is not closed")
        words.append(
            _GROUP.sub(lambda group: group[1].replace("''", "'"), word[0]) if "'" in word[0] else word[0]
        )
    return words

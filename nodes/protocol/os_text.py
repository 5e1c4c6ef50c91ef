"""Arguments, paths and variables travel as UTF-8 with other bytes escaped, whatever each side's locale."""


def to_os(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def from_os(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def printable(text: str) -> str:
    """For a terminal or a log: control characters and stray bytes are spelled out."""
    if text.isprintable():
        return text
    text = to_os(text).decode(errors="backslashreplace")
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)

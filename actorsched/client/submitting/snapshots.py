"""`--snapshot`: points a job, and all that would lead it back to the working tree, at a copy."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

from msgspec.structs import replace

from actorsched.actors import codec
from actorsched.client.submitting import members, tracked_files
from actorsched.client.submitting.environment import SNAPSHOT, SNAPSHOT_OF
from actorsched.nodes.protocol import ids, placeholders, python_setup, shell
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.os_text import from_os, to_os
from actorsched.nodes.protocol.specs import Submission

Prepared = tuple[Submission, bytes]  # The bytes are its packed environment.

_PATH_IN_TEXT = re.compile(r"""(?<![^\s'"=;|&<>(`,:])/[^\s'";|&<>()`,:]+""")


class Snapshot(NamedTuple):
    original: str
    copy: str

    @classmethod
    def take(cls, folder: str, under: str) -> Snapshot:
        while "{" in folder and not os.path.isdir(_local(folder)):  # Each member has a folder of its own.
            folder = os.path.dirname(folder)
        root = tracked_files.root_of(_local(folder))
        # Links stay as typed, since the real path may exist only here; but `..` can only be resolved.
        tidy = os.path.realpath if os.pardir in under.split(os.sep) else os.path.normpath
        return cls(_sent(root), _sent(tracked_files.copy(root, tidy(_local(under)))))

    def apply(self, new: Submission, environment: bytes) -> Prepared:
        spec, scripts = new.spec, set(shell.script_positions(new.spec.argv))
        folder = self._folder_for(spec.cwd)
        for each in _folders(new, folder):
            if os.path.commonpath([self.copy, os.path.normpath(each)]) == self.copy:
                os.makedirs(_local(each), exist_ok=True)  # It may have no tracked file.
        own = tuple((name, self._in_variable(name, value)) for name, value in spec.env)
        output, error = _anchored_paths(new)
        spec = replace(
            spec,
            argv=tuple(self._in_word(word, at in scripts) for at, word in enumerate(spec.argv)),
            cwd=folder,
            env=(*own, (SNAPSHOT, self.copy), (SNAPSHOT_OF, self.original)),
            output=output,
            error=error,
        )
        return replace(new, spec=spec), _rewritten(environment, self._in_variable, self._in_list)

    def undo(self, new: Submission, environment: bytes) -> Prepared:
        def back(text: str) -> str:
            return text.replace(self.copy, self.original)

        spec = new.spec
        own = tuple((name, back(value)) for name, value in spec.env if name not in (SNAPSHOT, SNAPSHOT_OF))
        spec = replace(spec, argv=tuple(map(back, spec.argv)), cwd=back(spec.cwd), env=own)
        return replace(new, spec=spec), _rewritten(environment, lambda _, value: back(value), back)

    def left_out(self, new: Submission) -> list[str]:
        """It gives words of the command that name something in the working tree, but nothing in the copy."""
        words, here = list(new.spec.argv), new.spec.cwd
        words += [word for at in shell.script_positions(words) for word in words[at].split()]
        was = here.replace(self.copy, self.original)
        return [
            word
            for word in dict.fromkeys(word.rpartition("=")[2] for word in words)
            if os.path.exists(to_os(os.path.join(was, word)))
            and not os.path.exists(to_os(os.path.join(here, word)))
        ]

    def _folder_for(self, cwd: str) -> str:
        base, joint, rest = cwd.partition(placeholders.JOINT)
        inside = os.path.relpath(os.path.realpath(_local(base or "/")), _local(self.original))
        if joint and inside.split(os.sep)[0] == os.pardir:  # The braces are in the repository's own name.
            return self._folder_for(placeholders.plain(cwd))
        return os.path.normpath(os.path.join(self.copy, _sent(inside))) + joint + rest

    def _twin(self, path: str, is_kind: Callable[[str], bool]) -> str | None:
        """It gives the copy of an absolute path."""
        if not os.path.isabs(path):
            return None
        real, root = os.path.realpath(_local(path)), _local(self.original)
        if os.path.commonpath([real, root]) != root:
            return None
        twin = os.path.normpath(os.path.join(_local(self.copy), os.path.relpath(real, root)))
        return _sent(twin) if is_kind(twin) else None

    def _in_word(self, word: str, is_script: bool) -> str:
        """It swaps only files, since a folder that is named in full may hold data or be meant for results."""

        def swap(match: re.Match[str]) -> str:
            twin = self._twin(match[0], os.path.isfile)
            if twin and is_script and shlex.quote(self.copy) != self.copy:
                raise BadInput(f"{match[0]} would not be the snapshot's copy; write it as a relative path")
            return twin or match[0]

        option, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
        if not is_script and (twin := self._twin(value, os.path.isfile)):
            return option + equals + twin
        return _PATH_IN_TEXT.sub(swap, word)

    def _in_list(self, entry: str) -> str:
        return self._twin(entry, os.path.exists) or entry

    def _in_variable(self, name: str, value: str) -> str:
        entries = value.split(os.pathsep) if value else []
        if name == "PYTHONPATH":
            entries = [*map(self._in_list, entries), *self._editable_installs()]
        elif name == "PATH":  # The original stays behind its copy, for the programs that were built there.
            entries = [path for entry in entries for path in (self._in_list(entry), entry)]
        else:
            return self._twin(value, os.path.isfile) or value
        return os.pathsep.join(dict.fromkeys(entries))

    def _editable_installs(self) -> Iterator[str]:
        """It gives the copies of what `pip install -e` would have Python import from the working tree."""
        homes = (
            sys.prefix,
            os.getenv("VIRTUAL_ENV"),
            os.getenv("CONDA_PREFIX"),
            f"{_local(self.original)}/.venv",
        )
        for home in dict.fromkeys(filter(None, homes)):
            for record in glob.glob(f"{glob.escape(home)}/lib/python*/site-packages/*/direct_url.json"):
                with contextlib.suppress(OSError, ValueError, LookupError), open(record, "rb") as file:
                    source = json.load(file)
                    project = unquote(source["url"].removeprefix("file://"))
                    if source["dir_info"]["editable"] and (twin := self._twin(project, os.path.isdir)):
                        yield from filter(os.path.isdir, (f"{twin}/src", twin))


@contextlib.contextmanager
def taken(new: Submission, environment: bytes, under: str) -> Iterator[tuple[Snapshot, Prepared]]:
    """The copy goes again if the job is refused inside the block, since nothing then refers to it."""
    snapshot = Snapshot.take(new.spec.cwd, under)
    try:
        yield snapshot, snapshot.apply(new, environment)
    except BadInput:
        shutil.rmtree(to_os(snapshot.copy), ignore_errors=True)
        raise


def _folders(new: Submission, cwd: str) -> set[str]:
    if new.members is None or placeholders.JOINT not in cwd:
        return {placeholders.plain(cwd)}
    spec, many = replace(new.spec, cwd=cwd), new.members
    return {placeholders.folder_of(spec, index, many.values(index)) for index in members.indices(many)}


def _anchored_paths(new: Submission) -> list[str | None]:
    """`--output` and `--error` stay where the user would look for them. A value may make them absolute."""
    spec, index = new.spec, new.members.ranges[0][0] if new.members else ids.SINGLE
    template = placeholders.template(spec, new.members is not None)
    values = new.members.values(index) if new.members and spec.columns else ()
    first = template.fill_paths(template.fields(index, 1, values))
    has_plain_braces = "{" in spec.cwd and placeholders.JOINT not in spec.cwd
    join = placeholders.under if has_plain_braces else os.path.join
    return [
        path if path is None or os.path.isabs(first[stream]) else join(spec.cwd, path)
        for stream, path in enumerate((spec.output, spec.error), 1)
    ]


def _rewritten(
    environment: bytes, in_variable: Callable[[str, str], str], in_list: Callable[[str], str]
) -> bytes:
    variables = {b"PYTHONPATH": b""} | codec.decode(environment, dict[bytes, bytes])
    for name, value in variables.items():
        if name == python_setup.IMPORTS_VARIABLE:
            imports = python_setup.Imports(*json.loads(value))
            variables[name] = json.dumps(imports._replace(path=list(map(in_list, imports.path)))).encode()
        elif name != python_setup.PROGRAM_VARIABLE:
            variables[name] = to_os(in_variable(from_os(name), from_os(value)))
    return codec.encode({name: value for name, value in variables.items() if value or name != b"PYTHONPATH"})


def _local(path: str) -> str:
    return os.fsdecode(to_os(path))


def _sent(path: str) -> str:
    return from_os(os.fsencode(path))

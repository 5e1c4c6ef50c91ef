"""Copying the files that git tracks, as they are in the working tree."""

import os
import shutil
import stat
import subprocess
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from actorsched.nodes.protocol.errors import BadInput

_SUBMODULE = b"160000"
# A git hook has these set, relative to its own folder.
_OVERRIDES = "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX"


def root_of(folder: str) -> str:
    return os.path.realpath(os.fsdecode(_git(folder, "rev-parse", "--show-toplevel").removesuffix(b"\n")))


def copy(root: str, under: str) -> str:
    """It returns the new folder, which has its name only once it is whole."""
    if not (names := {name for name in _tracked(root) if _is_there(os.path.join(root, name))}):
        raise BadInput(f"git tracks no file in {root}, so --snapshot has nothing to copy; `git add` them")
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}"
    whole, partial = os.path.join(under, name), os.path.join(under, f".{name}.partial")
    folders = {parent for name in names for parent in _parents(name)}
    kept = names | folders | {"."}
    try:
        _make_ignored(under, root)
        os.makedirs(partial, _openness(root))
        for folder in sorted(folders):
            os.mkdir(
                os.path.join(partial, folder), os.stat(os.path.join(root, folder)).st_mode & 0o777 | 0o700
            )
        for name in names - folders:
            if os.path.islink(source := os.path.join(root, name)):
                os.symlink(_target(root, name, kept), os.path.join(partial, name))
            else:
                shutil.copy2(source, os.path.join(partial, name))
        os.rename(partial, whole)
    except OSError as error:
        problem = f"{error.filename or under}: {error.strerror or error}"
        raise BadInput(
            f"cannot make the snapshot ({problem}); mend that, or give another --snapshot"
        ) from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return whole


def _openness(root: str) -> int:
    """The copy must be no more open than the original, which a private home may be hiding."""
    mode = os.stat(root).st_mode & 0o777
    return (mode if all(parent.stat().st_mode & stat.S_IXOTH for parent in Path(root).parents) else 0) | 0o700


def _make_ignored(under: str, root: str) -> None:
    """Otherwise `git add -A` would take in the snapshots, and each would hold all those before it."""
    if not os.path.lexists(under) and os.path.realpath(under).startswith(os.path.join(root, "")):
        os.makedirs(under, exist_ok=True)
        with open(os.path.join(under, ".gitignore"), "w") as file:
            file.write("*\n")


def _tracked(root: str) -> Iterator[str]:
    for entry in _git(root, "ls-files", "--stage", "-z").split(b"\0")[:-1]:
        name = os.fsdecode(entry.partition(b"\t")[2])
        if not entry.startswith(_SUBMODULE):
            yield name
        elif os.path.exists(os.path.join(root, name, ".git")):  # Otherwise it is not checked out.
            yield from (f"{name}/{inner}" for inner in _tracked(os.path.join(root, name)))


def _is_there(path: str) -> bool:
    """An unreadable one counts, so that it is reported and not left out."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return os.path.islink(path) or os.path.isfile(path)


def _parents(name: str) -> Iterator[str]:
    while name := os.path.dirname(name):
        yield name


def _target(root: str, link: str, kept: Collection[str]) -> str:
    """A link leads to the copy of what it led to, and if that has none, to the original."""
    folder = os.path.dirname(path := os.path.join(root, link))
    led_to = os.path.join(folder, os.readlink(path))
    inside = os.path.relpath(os.path.realpath(led_to), root)
    return os.path.relpath(os.path.join(root, inside), folder) if inside in kept else led_to


def _git(folder: str, *arguments: str) -> bytes:
    variables = {name: value for name, value in os.environ.items() if name not in _OVERRIDES}
    try:
        done = subprocess.run(
            ["git", "-C", folder, *arguments], capture_output=True, stdin=subprocess.DEVNULL, env=variables
        )
    except OSError as error:
        raise BadInput(f"--snapshot needs git, which cannot be run: {error.strerror}; install it") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").partition("\n")[0].removeprefix("fatal: ")
        raise BadInput(
            f"--snapshot copies the files that git tracks, but in {folder} git says: {said}; "
            "submit from a git repository, or leave out --snapshot"
        )
    return done.stdout

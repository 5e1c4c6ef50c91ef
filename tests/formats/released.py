"""State folders that releases have written, with `write_state_folder.py`."""

import json
import tarfile
from pathlib import Path


def unpack(version, folder):
    """Returns what that release said of it."""
    folder.mkdir(exist_ok=True)
    with tarfile.open(Path(__file__).with_name(f"state-{version}.tar.xz")) as archive:
        files = {entry.name: archive.extractfile(entry).read() for entry in archive}
    answers = json.loads(files.pop("answers.json"))
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return answers

"""SQLite takes the first bad frame of its write-ahead log for the end, even if good commits follow."""

import os
import struct

_HEADER = struct.Struct(">8xI4x8s8x")  # Page size, and the salt that marks the frames since the last reset.
_FRAME = struct.Struct(">4xI8s8x")  # Not 0 in the last frame of a commit; the salt.


def has_hole(path: str) -> bool:
    if not os.path.exists(path) or os.path.getsize(path) < _HEADER.size:
        return False
    with open(path, "rb", buffering=0) as log:
        page_size, salt = _HEADER.unpack(log.read(_HEADER.size))
        if page_size < 512 or page_size.bit_count() != 1:
            return any(log.read(1 << 20))  # The header is synced before any frame is written.
        broken, commits_beyond = False, 0
        while len(frame := log.read(_FRAME.size)) == _FRAME.size:
            ends_commit, its_salt = _FRAME.unpack(frame)
            broken |= its_salt != salt
            commits_beyond += bool(broken and ends_commit and its_salt == salt)
            log.seek(page_size, os.SEEK_CUR)
    return commits_beyond > 1  # A power loss can tear the last one, of which nobody was told.

"""Short commands on two slots, beside `xargs -P2`, which keeps no record and survives nothing."""

import subprocess
import sysconfig
from pathlib import Path

from actorsched import Client
from benchmarks.cluster import cli, cluster
from benchmarks.contest import Entrant, race


def true(rounds: int, scale: float) -> None:
    count = max(2, round(5000 * scale))
    numbers = b"".join(b"%d\n" % number for number in range(count))
    with cluster(2) as folder, Client(folder) as client:

        def by_client() -> bytes:
            jobs = [client.command(["/bin/true", number]) for number in range(count)]
            return b"".join(job.result().stdout for job in jobs)

        client.command(["/bin/true"]).result()
        array = "run", "--array", f"1-{count}", "--", "/bin/true", "{index}"
        entrants = [
            Entrant("xargs", count, lambda: _xargs(numbers, "/bin/true")),
            Entrant("actorsched run --array", count, lambda: cli(folder, *array), ours=True),
            Entrant("client.command", count, by_client, ours=True),
            # Less work than xargs does: given an argument, GNU true loads its locale.
            Entrant("run --array, with no argument", count, lambda: cli(folder, *array[:-1]), ours=True),
        ]
        race(f"{count:,} times /bin/true, one worker with 2 slots", entrants, rounds)


def checksums(rounds: int, scale: float) -> None:
    files = standard_library()
    files = files[: max(2, round(len(files) * scale))]
    listing = b"".join(bytes(path) + b"\n" for path in files)
    with cluster(1, 1) as folder:

        def by_cli() -> list[bytes]:
            output = cli(folder, "run", "--each-line", "-", "--", "sha256sum", "{line}", stdin=listing)
            return sorted(output.splitlines())

        entrants = [
            Entrant("xargs", len(files), lambda: sorted(_xargs(listing, "sha256sum").splitlines())),
            Entrant("actorsched run --each-line", len(files), by_cli, ours=True),
        ]
        entrants[0].run()  # So that all find the files in the page cache.
        title = f"sha256sum of the standard library's {len(files):,} files, two workers with 1 slot each"
        race(title, entrants, rounds)


def standard_library() -> list[Path]:
    root = Path(sysconfig.get_path("stdlib"))
    parts = [part for part in root.iterdir() if part.name not in ("site-packages", "dist-packages")]
    return sorted(path for part in parts for path in (part, *part.rglob("*")) if path.is_file())


def _xargs(lines: bytes, program: str) -> bytes:
    command = ["xargs", "-P2", "-n1", "-d", "\n", program]
    return subprocess.run(command, input=lines, stdout=subprocess.PIPE, check=True).stdout

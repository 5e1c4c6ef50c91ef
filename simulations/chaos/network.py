"""The hosts of a run: each has its own network, name and boot id, and this process is their router.

All of it is inside namespaces that the run makes, so nothing reaches or changes the machine's network, and
the kernel ends every process when the run does.
"""

import contextlib
import itertools
import os
import shutil
import subprocess
import sys
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_OUTSIDE = "CHAOS_OUTSIDE"  # The network namespace that the run was started in.
_NAMESPACES = ["--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
_PROBE = "ip link add name one type veth peer name two && ip rule add to 10.77.0.0/16 blackhole"
_BOOT = 'hostname "$1" && mount --bind "$2" /proc/sys/kernel/random/boot_id && echo && exec sleep infinity'


def isolation() -> list[str] | None:
    """The words that put a command in namespaces of its own, if this user may."""
    if all(map(shutil.which, ("unshare", "nsenter", "setpriv", "ip", "hostname", "mount"))):
        for as_root in [], ["--map-root-user"]:
            words = ["unshare", *as_root, *_NAMESPACES]
            if subprocess.run([*words, "sh", "-c", _PROBE], capture_output=True).returncode == 0:
                return words
    return None


def isolate() -> bool:
    """Starts this program again in its own namespaces, and returns True there. False if it cannot."""
    here = os.readlink("/proc/self/ns/net")
    if os.environ.get(_OUTSIDE, here) != here:
        return True
    if words := isolation():
        init = ["sh", "-c", '"$@"; exit $?', "init"]  # Process 1 has to reap orphans, which a shell does.
        # `unshare` ignores SIGTERM, so this process stays to take it, and everything dies with this process.
        argv = ["setpriv", "--pdeathsig", "KILL", *words, *init, sys.executable, *sys.orig_argv[1:]]
        sys.exit(subprocess.run(argv, env=os.environ | {_OUTSIDE: here}).returncode)
    return False


@dataclass(frozen=True)
class Host:
    name: str
    address: str = "127.0.0.1"
    enter: tuple[str, ...] = ()  # The words that run a command there.


class Network:
    """Without namespaces, every host is this machine on loopback, and none can be cut off."""

    def __init__(self, folder: Path, isolated: bool) -> None:
        self.isolated, self._folder = isolated, folder
        self._numbers, self._rules = itertools.count(1), itertools.count(1)
        self._holders: list[subprocess.Popen[bytes]] = []
        if isolated:
            settings = {"ip_forward": "1", "conf/all/rp_filter": "0", "conf/default/rp_filter": "0"}
            for name, value in settings.items():  # The filter would make one-way partitions two-way.
                Path("/proc/sys/net/ipv4", name).write_text(value)

    def add(self, name: str) -> Host:
        if not self.isolated:
            return Host(name)
        boot = ["unshare", "--net", "--uts", "--mount", "sh", "-c", _BOOT, "boot", name]
        holder = subprocess.Popen([*boot, self.new_boot_id(name)], stdout=subprocess.PIPE)
        self._holders.append(holder)
        assert holder.stdout is not None
        holder.stdout.readline()
        subnet = f"10.77.{next(self._numbers)}"
        enter = "nsenter", f"--target={holder.pid}", "--net", "--uts", "--mount", "--wd=."
        _ip(
            f"link add name {name} up type veth peer name eth0 netns {holder.pid}",
            f"address add {subnet}.1/24 dev {name}",
        )
        _ip(
            "link set lo up",
            "link set eth0 up",
            f"address add {subnet}.2/24 dev eth0",
            f"route add 10.77.0.0/16 via {subnet}.1",
            enter=enter,
        )
        return Host(name, f"{subnet}.2", enter)

    def new_boot_id(self, name: str) -> Path:
        (path := self._folder / f"{name}.boot").write_text(f"{uuid.uuid4()}\n")
        return path

    @contextlib.contextmanager
    def cut(self, host: Host, directions: tuple[str, ...] = ("from", "to")) -> Iterator[None]:
        """The router drops the packets, so that their sender hears nothing, not even an error."""
        rules = [f"pref {next(self._rules)} {way} {host.address} blackhole" for way in directions]
        if self.isolated:
            _ip(*(f"rule add {rule}" for rule in rules))
        yield
        if self.isolated:
            _ip(*(f"rule del {rule}" for rule in rules))

    def close(self) -> None:
        for holder in self._holders:
            with holder:
                holder.kill()


def _ip(*commands: str, enter: tuple[str, ...] = ()) -> None:
    subprocess.run([*enter, "ip", "-batch", "-"], input="\n".join(commands) + "\n", text=True, check=True)

"""The command line, with faults planted in the worker. Each goes off once, when its file is in $FAULTS."""

import os
import signal
import threading

from actorsched.actors import spawning
from actorsched.actors.peer import Peer
from actorsched.cli.main import main
from actorsched.nodes.worker.jobs.job import JobActor
from actorsched.nodes.worker.launching import launcher
from actorsched.nodes.worker.launching.spawner import Spawner
from actorsched.nodes.worker.processes.sweeper import Sweeper
from actorsched.nodes.worker.sensors import FolderReader, LoadSensor
from actorsched.nodes.worker.uplink import Uplink
from actorsched.nodes.worker.worker import Worker


def plant(owner, method, fault, effect):
    original = getattr(owner, method)

    def rigged(*arguments, **options):
        try:
            os.unlink(os.path.join(os.environ["FAULTS"], fault))
        except FileNotFoundError:
            return original(*arguments, **options)
        effect(fault)
        return original(*arguments, **options)

    setattr(owner, method, rigged)


def crash(fault):
    raise RuntimeError(f"planted in {fault}")


def stall(fault):
    os.kill(os.getpid(), signal.SIGSTOP)


def hang(fault):
    os.write(2, f"{fault} hangs\n".encode())
    threading.Event().wait()


def hang_in_the_child(fault):
    """The next child waits to open a FIFO, past the gate and before its program is loaded."""
    usual, fifo = spawning._Actions.of, os.fsencode(os.path.join(os.environ["FAULTS"], "fifo"))
    os.mkfifo(fifo)

    def hang(*arguments):
        spawning._Actions.of = usual
        actions = spawning._Actions(*arguments)
        spawning._libc.posix_spawn_file_actions_addopen(actions.c, 0, fifo, os.O_RDONLY, 0)
        return actions

    spawning._Actions.of = hang


ACTORS = {
    "sweeper": Sweeper,
    "folder": FolderReader,
    "worker": Worker,
    "job": JobActor,
    "uplink": Uplink,
    "peer": Peer,
    "sensors": LoadSensor,
}

if __name__ == "__main__":
    for name, actor in ACTORS.items():
        plant(actor, "handle", name, crash)
    plant(LoadSensor, "handle", "a sensor", hang)
    plant(launcher.Launcher, "enter", "stall before a launch", stall)
    plant(Spawner, "spawn", "hang in a launch", hang_in_the_child)
    launcher.LOCAL_FOR = 3600  # So each command but the first of its kind starts from the loop.
    main()

"""Has a release write a state folder with every kind of thing in it, and packs that as a test fixture.

    OLD_CHECKOUT/.venv/bin/python tests/formats/write_state_folder.py tests/formats/state-1.tar.xz

It runs in namespaces of its own, where host, machine, paths and environment say nothing of the real ones.
Besides the state files, the archive holds `answers.json`: what that release said of them.
"""

import io
import json
import operator
import os
import subprocess
import sys
import sysconfig
import tarfile
import time
from pathlib import Path

import actorsched
from actorsched.client.remote import Remote
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.cluster import Publish
from actorsched.nodes.protocol.messages.requests import Done, Selection, Submit, Submitted
from actorsched.nodes.protocol.specs import Options, Spec, Submission
from actorsched.nodes.protocol.transport.access import Locator

FOLDER = Path("/mnt/state")
ACTORSCHED = [sys.executable, "-m", "actorsched"]
ISOLATE = """
    set -e; hostname node1; ip link set lo up; mount -t tmpfs tmpfs /mnt; cd /mnt
    mkdir python packages source tmp
    mount --bind "$1" python; mount --bind "$2" packages; mount --bind "$3" source; cp "$4" write.py
    echo 11111111111111111111111111111111 > id; [ ! -e /etc/machine-id ] || mount --bind id /etc/machine-id
    echo 22222222-2222-2222-2222-222222222222 > boot; mount --bind boot /proc/sys/kernel/random/boot_id
    cd /; exec env -i PATH=/usr/bin:/bin LANG=C.UTF-8 USER=ada HOME=/mnt TMPDIR=/mnt/tmp \
        ACTORSCHED_DIR=/mnt/state PYTHONPATH=/mnt/source:/mnt/packages \
        PYTHONDONTWRITEBYTECODE=1 /mnt/python/bin/python3 /mnt/write.py
"""


def cli(*arguments, **options):
    done = subprocess.run([*ACTORSCHED, *arguments], stdout=subprocess.PIPE, text=True, **options)
    assert done.returncode == 0 or arguments[0] == "wait", arguments
    return done.stdout.strip()


def submit(name, script, *options):
    return cli("submit", "--name", name, *options, "--", "sh", "-c", script)


def start(*arguments):
    return subprocess.Popen([*ACTORSCHED, *arguments], stdout=sys.stderr)


def finished_things(client, remote):
    ok = submit("ok", "echo out; echo err >&2", "--env", "COLOUR=blue")
    bad = submit("bad", "echo oops >&2; exit 3", "--retries", "1", "--time", "1h", "--memory", "100M")
    submit("skipped", "echo after bad", "--after", bad)
    cli("cancel", submit("cancelled", "true", "--hold"))
    submit("array", "echo {index}; [ {index} != 2 ]", "--array", "1-3")
    submit("sweep", "echo {a}{b}", "--sweep", "a=1,2", "--sweep", "b=x,y")
    submit("long output", "seq 50000")
    submit("not utf-8", "echo \udcff | od -An -tx1")
    count = 'n=$(cat "$ACTORSCHED_CHECKPOINT" 2>/dev/null); echo "found $n"; [ -n "$n" ] && exit'
    submit("checkpoint", f'{count}; echo step-7 > "$ACTORSCHED_CHECKPOINT"; exit 1')
    submit("empty checkpoint", '[ -e "$ACTORSCHED_CHECKPOINT" ] && exit; : > "$ACTORSCHED_CHECKPOINT"; false')
    gone = submit("gone", "false")
    submit("after gone", "echo must not run", "--after", gone)
    client.submit(operator.mul, 6, 7).result()
    client.submit(operator.mul, "ab", 800_000).result()
    client.submit(operator.truediv, 1, 0).exception()
    list(client.map(abs, [-1, -2, -3]))
    job = Submission(Spec("forgotten", ("true",), "/"), Options())
    forgotten = remote.ask(Submit(b"a forgotten key", b"\x80", [job]), Submitted).first_number
    cli("wait", "--all")
    cli("forget", gone, str(forgotten))
    remote.ask(Publish("notes", "first", b"published"), Done)
    return ok


def unfinished_things(client, remote, ok):
    running = submit("running", '[ "$ACTORSCHED_ATTEMPT" != 1 ] || { echo begun; sleep 600; }; echo again')
    while "begun" not in cli("logs", running):
        time.sleep(0.1)
    cli("drain", "w1", "--reason", "a new disk")
    submit("waiting", "echo waited", "--after", running, "--after-any", ok)
    submit("held", "echo released", "--hold")
    cli("update", submit("updated", 'echo "$COLOUR"', "--env", "COLOUR=red"), "--priority", "5")
    submit("queued sweep", "echo {word}", "--sweep", "word=one,two,three")
    bundle = [Submission(Spec(f"bundled {it}", ("/bin/echo", it), "/"), Options()) for it in "abc"]
    remote.ask(Submit(b"a kept key", b"\x80", bundle), Submitted)
    length = client.submit(len, b"x" * 2_500_000)
    assert client.submit(operator.neg, length).id
    cli("alloc", "add", "ssh", "box.invalid", "--slots", "1", "--", "-o", "ProxyCommand=false")


def write():
    distributor = start("distributor", "--host", "127.0.0.1")
    while not (FOLDER / "access.json").exists():
        time.sleep(0.1)
    start("worker", "--slots", "2", "--memory", "1G", "--gpus", "0", "--name", "w1", "--label", "old")
    client, remote = actorsched.Client(), Remote(Locator(str(FOLDER)), patience=60)
    ok = finished_things(client, remote)
    distributor.terminate()
    distributor.wait()
    distributor = start("distributor", "--host", "127.0.0.1")  # What follows is only in the log.
    remote.workers()
    unfinished_things(client, remote, ok)
    while "failing" not in cli("alloc", "list", "--json"):
        time.sleep(0.1)
    jobs = [job for info in remote.jobs(Selection()) for job in info.jobs]
    shown = map(ids.show, jobs)
    answers = {
        "show": {job: json.loads(cli("show", "--json", job)) for job in shown},
        "events": json.loads(cli("events", "--json")),
    }
    distributor.kill()
    distributor.wait()
    files = {name: (FOLDER / name).read_bytes() for name in ("state.db", "state.db-wal")}
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|xz") as archive:
        for name, data in (files | {"answers.json": json.dumps(answers).encode()}).items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o600
            archive.addfile(entry, io.BytesIO(data))
    sys.stdout.flush()
    os._exit(0)  # All else in the namespace ends with it.


if __name__ == "__main__":
    if len(sys.argv) == 1:
        write()
    places = sys.base_prefix, sysconfig.get_path("purelib"), Path(actorsched.__file__).parents[1]
    unshare = ["unshare", "--map-root-user", "--uts", "--net", "--pid", "--fork", "--mount-proc"]
    with open(sys.argv[1], "wb") as target:
        command = [*unshare, "sh", "-c", ISOLATE, "sh", *places, os.path.abspath(__file__)]
        subprocess.run(command, stdout=target, check=True)

"""A real Slurm or sshd for tests, in a network of its own, with all its files and keys in one folder."""

import contextlib
import ctypes
import os
import pwd
import shutil
import subprocess

from tests.harness import DEADLINE, MARK, Cluster, Node, require, require_program, until

NODES = "n1", "n2"
SLURM_CONF = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={root}/munge.sock
StateSaveLocation={root}/saved
SlurmdSpoolDir={root}/spool-%n
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/%n.pid
KillWait=12
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MailProg=/bin/true
GresTypes=gpu,gpumem
NodeName=n1 NodeHostname=host-n1 NodeAddr=127.0.0.1 Port=6901 CPUs=2 Gres=gpu:4,gpumem:80G
NodeName=n2 NodeHostname=host-n2 NodeAddr=127.0.0.1 Port=6902 CPUs=2 Gres=gpu:4,gpumem:80G
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=closed Nodes=ALL State=DOWN
"""
GRES_CONF = """\
Name=gpu File={root}/nvidia[0-3]
Name=gpumem Count=80G Flags=CountOnly
"""
_NEW_NETWORK, _NEW_HOST_NAME = 0x40000000, 0x04000000


@contextlib.contextmanager
def private_network():
    """For this thread and what it starts. srun, for one, listens on every interface."""
    libc = ctypes.CDLL(None)
    require_program("ip")
    with open("/proc/thread-self/ns/net") as network, open("/proc/thread-self/ns/uts") as host_name:
        require(
            libc.unshare(_NEW_NETWORK | _NEW_HOST_NAME) == 0, "root, or the namespaces of `make test-slurm`"
        )
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            # With no address but 127.0.0.1, getaddrinfo tells Slurm that there is no IPv4.
            subprocess.run(["ip", "address", "add", "127.0.0.2/32", "dev", "lo"], check=True)
            assert libc.sethostname(b"localhost", 9) == 0
            yield
        finally:
            assert libc.setns(network.fileno(), 0) == libc.setns(host_name.fileno(), 0) == 0


class Site:
    """Daemons that a cluster of their own answers for, so that none is left behind."""

    def __init__(self, root):
        self.root, self._daemons = root, []
        self._cluster = Cluster(root / "site")
        self.env = self._cluster.env

    def daemon(self, name, *argv):
        log = self.root / f"{name}.log"
        self._daemons.append(node := Node(argv, log, env=self.env, start_new_session=True))
        return node

    def sh(self, *argv, check=True):
        done = subprocess.run(argv, env=self.env, capture_output=True, text=True, timeout=DEADLINE)
        assert not (check and done.returncode), f"{argv}: {done.stderr}"
        return done.stdout.strip()

    def close(self):
        for daemon in reversed(self._daemons):
            daemon.crash()
            print(f"--- {daemon.log_path.name}\n{daemon.log[-2000:]}")
        self._cluster.close()


class Slurm(Site):
    """Two nodes of two CPUs and four GPUs, with no cgroups. Jobs in the partition `closed` stay pending."""

    def start(self):
        for program in "munged", "mungekey", "slurmctld", "slurmd", "sbatch", "unshare", "hostname":
            require_program(program)
        root, self.conf = self.root, self.root / "slurm.conf"
        self.conf.write_text(SLURM_CONF.format(root=root, user=pwd.getpwuid(os.getuid()).pw_name))
        (root / "gres.conf").write_text(GRES_CONF.format(root=root))
        for number, device in enumerate(("null", "zero", "full", "random")):
            (root / f"nvidia{number}").symlink_to(f"/dev/{device}")
        self.env["SLURM_CONF"] = str(self.conf)
        self.sh("mungekey", "--create", f"--keyfile={root}/key")
        files = [f"--{it}-file={root}/{it}" for it in ("key", "pid", "seed")]
        self.daemon("munged", "munged", "-F", "--force", f"--socket={root}/munge.sock", *files)
        until((root / "munge.sock").exists, "munged")
        self.daemon("slurmctld", "slurmctld", "-D").await_log("Running as primary controller")
        for node in NODES:
            self.daemon(node, "unshare", "-u", "sh", "-c", f"hostname host-{node}; exec slurmd -D -N {node}")
        self.await_idle()

    def await_idle(self):
        until(lambda: self.sh("sinfo", "-h", "-p", "main", "-o", "%T", check=False) == "idle", "idle nodes")

    def jobs(self, states="all", field="%T"):
        """By id."""
        lines = self.sh("squeue", "-h", "-t", states, "-o", f"%i {field}").splitlines()
        return dict(line.split(" ", 1) for line in lines)

    def live(self):
        return self.jobs("PENDING,CONFIGURING,RUNNING,COMPLETING")

    def cancel_all(self):
        def none_left():
            if jobs := self.live():
                self.sh("scancel", *jobs, check=False)
            return not jobs

        until(none_left, "Slurm's jobs to end")


@contextlib.contextmanager
def running_slurm(root):
    with private_network(), contextlib.closing(Slurm(root)) as slurm:
        slurm.start()
        yield slurm


@contextlib.contextmanager
def cluster_on(slurm, root):
    """`cluster.slurm_jobs()` are those of this test."""
    before = set(slurm.jobs())
    with contextlib.closing(Cluster(root)) as cluster:
        cluster.env["SLURM_CONF"] = str(slurm.conf)
        cluster.slurm_jobs = lambda **how: {k: v for k, v in slurm.jobs(**how).items() if k not in before}
        try:
            yield cluster
        finally:
            for node in cluster.nodes:  # First, or an allocator would replace what is cancelled.
                node.terminate()
                node.wait(DEADLINE)
            slurm.cancel_all()
            for log in sorted(cluster.folder.glob("allocations/*.log")):
                print(f"--- {log.name}\n{log.read_text(errors='replace')[-2000:]}")


SSHD_CONF = """\
ListenAddress 127.0.0.1:2222
HostKey {root}/host-key
AuthorizedKeysFile {root}/key.pub
PidFile none
StrictModes no
UsePAM no
SetEnv HOME={root}/home {variables}
"""
SSH_CONF = """\
Host box*
  Port 2222
Host *
  HostName 127.0.0.1
  IdentityFile {root}/key
  IdentityAgent none
  UserKnownHostsFile {root}/known-hosts
  StrictHostKeyChecking accept-new
  LogLevel ERROR
"""


@contextlib.contextmanager
def running_sshd(cluster, shares_folder):
    """Yields the arguments with which ssh reaches it as `box1`, `box2` and so on. Other names refuse."""
    for program in "sshd", "ssh", "ssh-keygen", "unshare", "mount":
        require_program(program)
    (root := cluster.root / "sshd").mkdir()
    (root / "home").mkdir()
    cluster.folder.mkdir(exist_ok=True)
    with contextlib.closing(Site(root)) as site:
        for key in "key", "host-key":
            site.sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", root / key)
        passed = {name: cluster.env[name] for name in (MARK, "TMPDIR", "PYTHONPATH") if name in cluster.env}
        variables = " ".join(f"{name}={value}" for name, value in passed.items())
        (root / "sshd.conf").write_text(SSHD_CONF.format(root=root, variables=variables))
        (root / "ssh.conf").write_text(SSH_CONF.format(root=root))
        mounts = "mount -t tmpfs none /run; mkdir /run/sshd"
        mounts += "" if shares_folder else f"; mount -t tmpfs none {cluster.folder}"
        script = f"{mounts}; exec {shutil.which('sshd')} -D -e -f {root}/sshd.conf"
        site.daemon("sshd", "unshare", "--mount", "sh", "-ec", script).await_log("Server listening")
        yield "--", "-F", root / "ssh.conf"

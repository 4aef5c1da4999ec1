"""A login host and two nodes, made of namespaces on this machine.

They share a private network that has only loopback, so nothing can reach outside, and a private
process table, so nothing outlives them. Each node has its own name, boot id, /dev/shm (and so its
own segment folder) and monotonic clock.
"""

import contextlib
import os
import signal
import subprocess
import uuid
from pathlib import Path

from harness import COLLECT, DEADLINE, Job, wait_for
from harness.paths import CACHE

NODES = ("node1", "node2")
ADDRESSES = {"login": "127.0.0.1", "node1": "127.0.0.2", "node2": "127.0.0.3"}
CLOCK_SKEW = {"node1": 0, "node2": 420}  # Seconds.
SEGMENTS = "/dev/shm/segments"  # The default would include a folder in /tmp, which nodes share.
SSH_PORT = 2222
CLOSED_PORT = 2223

LOGIN_SETUP = """
set -e
ip link set lo up
ip address add 127.0.0.9/8 dev lo # With 127.0.0.1 alone, getaddrinfo tells Slurm there is no IPv4.
hostname login
mount --bind hosts /etc/hosts
mount --bind nsswitch.conf /etc/nsswitch.conf
mount --bind resolv.conf /etc/resolv.conf
mount -t tmpfs none /run
mkdir /run/sshd
touch login.ready
while true; do sleep infinity & wait; done
"""

NODE_SETUP = """
set -e
hostname "$0"
mount --bind "$0.boot_id" /proc/sys/kernel/random/boot_id
mount -t tmpfs none /dev/shm
touch "$0.ready"
exec sleep infinity
"""

SLURM_CONF = """
ClusterName=test
SlurmctldHost=login(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
StateSaveLocation={folder}/slurm-state
SlurmdSpoolDir={folder}/slurm-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
MpiDefault=none
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1,requeue_delay=0
AuthInfo=socket={folder}/munge.socket,cred_expire=5
MailProg=/bin/true
ReturnToService=2
NodeName=node1 NodeAddr=127.0.0.2 Port=6821 CPUs=4
NodeName=node2 NodeAddr=127.0.0.3 Port=6822 CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""

SSHD_CONF = """
ListenAddress {address}:{port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/user_key.pub
PidFile none
StrictModes no
UsePAM no
PermitRootLogin prohibit-password
PasswordAuthentication no
SetEnv HOME={folder} PATH={path} NCCLSPY_DIR={segments}
"""

SSH_CONF = """
Host unreachable
  HostName 127.0.0.1
  Port {closed_port}
Host *
  Port {port}
  IdentityFile {folder}/user_key
  IdentitiesOnly yes
  UserKnownHostsFile {folder}/known_hosts
  StrictHostKeyChecking accept-new
  LogLevel ERROR
  ControlMaster auto
  ControlPath {folder}/ssh-%n
  ControlPersist yes
"""


def _read_proc(pid, entry):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/{entry}").read_text()


class Cluster:
    def __init__(self, folder):
        self.folder = Path(folder)
        folders = [self.folder / "bin", CACHE / "tools/bin", "/usr/sbin:/usr/bin:/sbin:/bin"]
        self.variables = {
            "PATH": ":".join(map(str, folders)),
            "HOME": self.folder,
            "SLURM_CONF": self.folder / "slurm.conf",
            "NCCLSPY_DIR": SEGMENTS,
            "LD_PRELOAD": None,
        }
        self.daemons = Job(self.folder, self.variables)
        self._anchors = {}

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.daemons.kill()

    def on(self, host, folder=None):
        """What to put before a command to run it on a host."""
        return ["nsenter", "-a", f"--target={self._anchors[host]}", f"--wd={folder or self.folder}"]

    def run(self, host, *command, env=None):
        return subprocess.run(
            [*self.on(host), *map(str, command)],
            env=self.daemons.environment(env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=DEADLINE,
        )

    def output_of(self, host, *command):
        result = self.run(host, *command)
        assert result.returncode == 0, f"{command}: {result.stderr}"
        return result.stdout.strip()

    def collect(self, *arguments, host="login", stall_after=1, env=None):
        flags = ["--format=json", f"--stall-after={stall_after}"]
        return self.run(host, COLLECT, *flags, *arguments, env=env)

    def start_hosts(self):
        hosts = "".join(f"{address} {name}\n" for name, address in ADDRESSES.items())
        (self.folder / "hosts").write_text("127.0.0.1 localhost\n" + hosts)
        (self.folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        (self.folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        spaces = ["--net", "--pid", "--uts", "--mount-proc", "--kill-child"]
        self._anchor("login", ["unshare", *spaces, "bash", "-c", LOGIN_SETUP])
        for node in NODES:
            (self.folder / f"{node}.boot_id").write_text(f"{uuid.uuid4()}\n")
            spaces = ["--uts", "--mount", "--time", f"--monotonic={CLOCK_SKEW[node]}", "--fork"]
            self._anchor(
                node, [*self.on("login"), "unshare", *spaces, "sh", "-c", NODE_SETUP, node]
            )

    def start_ssh(self):
        for key in ("host_key", "user_key"):
            self.output_of("login", "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        settings = {"folder": self.folder, "port": SSH_PORT, "closed_port": CLOSED_PORT}
        settings |= {"path": self.variables["PATH"], "segments": SEGMENTS}
        (self.folder / "ssh.conf").write_text(SSH_CONF.format(**settings))
        (self.folder / "bin").mkdir()
        ssh = self.folder / "bin/ssh"
        ssh.write_text(
            '#!/bin/sh\ncase " $* " in *" $SLOW_NODE "*) sleep "${SLOW_SECONDS:-0}" ;; esac\n'
            f'exec /usr/bin/ssh -F {self.folder}/ssh.conf "$@"\n'
        )
        ssh.chmod(0o755)
        for node in NODES:
            config = self.folder / f"sshd-{node}.conf"
            config.write_text(SSHD_CONF.format(address=ADDRESSES[node], **settings))
            self._start(node, "/usr/sbin/sshd", "-D", "-e", "-f", config)
            self._wait(lambda node=node: self._succeeds("ssh", node, "true"), f"sshd on {node}")

    def start_slurm(self):
        (self.folder / "slurm.conf").write_text(SLURM_CONF.format(folder=self.folder))
        self.output_of("login", "mungekey", "--keyfile=munge.key")
        files = [f"--{name}-file={self.folder}/munge.{name}" for name in ("key", "pid", "seed")]
        socket = self.folder / "munge.socket"
        self._start("login", "munged", "--foreground", "--force", f"--socket={socket}", *files)
        self._wait(socket.exists, "munged")
        self._start("login", "slurmctld", "-D")
        for node in NODES:
            self._start(node, "slurmd", "-D", "-N", node)
        self.wait_for_idle_nodes()

    def wait_for_idle_nodes(self):
        states = ["sinfo", "--noheader", "--Node", "--format=%t"]
        self._wait(lambda: self.run("login", *states).stdout.split() == ["idle"] * 2, "idle nodes")

    def attempts_to_leave(self):
        """How often anything has tried to reach an address that is not on loopback."""
        table = _read_proc(self._anchors["login"], "net/snmp").splitlines()
        return int(dict(zip(table[0].split(), table[1].split()))["OutNoRoutes"])

    @contextlib.contextmanager
    def frozen_slurmd(self, node):
        wanted = f"slurmd\0-D\0-N\0{node}\0"
        [pid] = [p for p in self.daemons.pids() if _read_proc(p, "cmdline") == wanted]
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def _succeeds(self, *command):
        return self.run("login", *command).returncode == 0

    def _start(self, host, *command):
        self.daemons.start([*self.on(host), *command], name=f"{host}-{Path(command[0]).name}")

    def _wait(self, condition, describe):
        self.daemons.wait_for(condition, describe)

    def _anchor(self, host, command):
        """Starts the process that holds a host's namespaces, and notes its id."""
        before = set(self.daemons.pids())
        self.daemons.start(command, name=host)
        self._wait((self.folder / f"{host}.ready").exists, host)

        def sleepers():
            new = set(self.daemons.pids()) - before
            return [pid for pid in new if _read_proc(pid, "comm") == "sleep\n"]

        [self._anchors[host]] = wait_for(sleepers, f"{host} to sleep")

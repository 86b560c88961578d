"""Real clusters on this machine: on loopback, or with each daemon in a network namespace of its own."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

Rows = list[dict[str, str]]


def wait_until(holds: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def children(pid: int) -> list[int]:
    listed = subprocess.run(["pgrep", "-P", str(pid)], stdout=subprocess.PIPE, check=False)
    return [int(child) for child in listed.stdout.split()]


def send(number: int, pids: list[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def rows_of(client: "subprocess.Popen[bytes]") -> Rows:
    out, errors = client.communicate()
    assert client.returncode == 0, errors.decode()
    return list(csv.DictReader(out.decode().splitlines()))


@contextmanager
def running(*command: object) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        try:
            yield child
        finally:
            child.terminate()


@dataclass
class Cluster:
    mapfold: Path
    urls: str
    token: str
    worker_pids: list[int]

    def start(self, *arguments: str) -> "subprocess.Popen[bytes]":
        environment = {**os.environ, "MAPFOLD_URL": self.urls, "MAPFOLD_TOKEN": self.token}
        return subprocess.Popen(
            [self.mapfold, *arguments], env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )

    def sql(self, text: str) -> Rows:
        return rows_of(self.start("-c", text))

    def ask(self, text: str) -> Rows:
        """No rows if it fails."""
        with suppress(AssertionError):
            return self.sql(text)
        return []


@contextmanager
def cluster_up(mapfold: Path, folder: Path, workers: int, *more: object) -> Iterator[Cluster]:
    with running(mapfold, "cluster", "up", "--dir", folder, "--workers", workers, "--slots", 1, *more):
        wait_until((folder / "endpoint.json").exists)
        endpoint = json.loads((folder / "endpoint.json").read_text())
        yield Cluster(mapfold, endpoint["url"], endpoint["token"], [worker["pid"] for worker in endpoint["workers"]])


def enter_own_network() -> None:
    """Runs this program again in a network namespace that has no way out, unless it is in one."""
    if "MAPFOLD_UNSHARED" not in os.environ:
        os.environ["MAPFOLD_UNSHARED"] = "1"
        os.execvp("unshare", ["unshare", "-rn", sys.executable, "-B", *sys.argv])
    ip("link set lo up")


def ip(words: str, inside: int | None = None) -> None:
    enter = ["nsenter", "--net", "--target", str(inside)] if inside else []
    subprocess.run([*enter, "ip", *words.split()], check=True)


@dataclass
class Host:
    """A daemon with an address and a link of its own."""

    role: str
    name: str
    url: str
    folder: Path
    command: list[str]
    process: "subprocess.Popen[bytes]" = field(init=False)

    def start(self) -> None:
        with self.folder.with_suffix(".log").open("ab") as log:
            self.process = subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def signal_all(self, number: int) -> None:
        send(number, [self.process.pid, *children(self.process.pid)])

    def pause(self) -> None:
        self.signal_all(signal.SIGSTOP)

    def resume(self) -> None:
        self.signal_all(signal.SIGCONT)

    def cut(self) -> None:
        ip(f"link set {self.name} nomaster")

    def mend(self) -> None:
        ip(f"link set {self.name} master hub")

    def faults(self) -> dict[str, tuple[Callable[[], None], Callable[[], None]]]:
        """Each with its remedy."""
        return {"kill -9": (self.kill, self.start), "pause": (self.pause, self.resume), "cut": (self.cut, self.mend)}


@dataclass
class Network(Cluster):
    masters: list[Host]
    workers: list[Host]

    def leader(self) -> Host | None:
        urls = [row["url"] for row in self.ask("SELECT url FROM system.masters WHERE leader")]
        return next((master for master in self.masters if master.url in urls), None)

    def is_whole(self) -> bool:
        masters = self.ask("FROM system.masters WHERE voter AND live")
        return len(masters) == len(self.masters) and len(self.ask("FROM system.workers")) == len(self.workers)


@contextmanager
def network(mapfold: Path, folder: Path, masters: int, workers: int) -> Iterator[Network]:
    """Bridges the hosts to this process's namespace, which must be its own."""
    token, worker_token = os.urandom(16).hex(), os.urandom(16).hex()
    addresses = [f"10.77.0.{number + 2}" for number in range(masters + workers)]
    urls = [f"grpc://{address}:4100" for address in addresses]
    hosts = []
    with ExitStack() as stack:
        for words in ("link add hub type bridge", "addr add 10.77.0.1/24 dev hub", "link set hub up"):
            ip(words)
        stack.callback(ip, "link delete hub")
        for number, address in enumerate(addresses):
            role = "master" if number < masters else "worker"
            name = f"{role}{number + 1 if number < masters else number + 1 - masters}"
            holder = stack.enter_context(running("unshare", "--net", "sh", "-c", "echo; exec sleep infinity"))
            assert holder.stdout and holder.stdout.readline()
            ip(f"link add {name} master hub up type veth peer name eth0 netns {holder.pid}")
            stack.callback(ip, f"link delete {name}")
            for words in ("link set lo up", f"addr add {address}/24 dev eth0", "link set eth0 up"):
                ip(words, holder.pid)
            config: dict[str, object] = {"dir": name, "listen": f"{address}:4100", "allow_plaintext": True}
            if role == "master":
                config |= {"token": token, "worker_token": worker_token, "join": urls[:number]}
                # The log is cut often, so that a master which has been away needs a snapshot.
                config["store.log_entries"] = 100
            else:
                config |= {"token": worker_token, "masters": urls[:masters], "slots": 1, "memory": "1GB"}
            file = folder / f"{name}.toml"
            file.touch(mode=0o600)
            file.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in config.items()))
            command = ["nsenter", "--net", "--target", str(holder.pid), str(mapfold), role, "--config", str(file)]
            hosts.append(Host(role, name, urls[number], folder / name, command))
            hosts[-1].start()
            stack.callback(hosts[-1].kill)
            stack.callback(hosts[-1].resume)
        cluster = Network(mapfold, ",".join(urls[:masters]), token, [], hosts[:masters], hosts[masters:])
        wait_until(cluster.is_whole)
        yield cluster

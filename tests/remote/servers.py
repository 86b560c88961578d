"""Installs and starts real S3 and HDFS servers, on loopback."""

import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import ExitStack
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mapfold"
HADOOP = [f"org.apache.hadoop:hadoop-client-{part}:3.4.2" for part in ("api", "runtime", "minicluster")]
HADOOP += ["org.slf4j:slf4j-api:1.7.36", "commons-logging:commons-logging:1.2", "junit:junit:4.13.2"]
KEY, SECRET = "test-key", "test-secret-hush"

http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_until(what, holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.05)


def free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def isolate():
    """Leaves this process none of the user's own settings for S3, HDFS or mapfold."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "HADOOP_")) or name in ("MAPFOLD_URL", "MAPFOLD_TOKEN"):
            del os.environ[name]
    os.environ |= {
        "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "LC_ALL": "C.UTF-8",
    }


class Server:
    def start(self, command, **pipes):
        self.log = Path(self.folder.name, "log").open("w")  # noqa: SIM115 - it lasts as long as the server
        self.process = subprocess.Popen(command, stderr=self.log, cwd=self.folder.name, text=True, **pipes)

    def stop(self):
        with self.process, self.log:
            self.process.kill()
        self.folder.cleanup()


class S3(Server):
    """SeaweedFS with the bucket `lake`. Its filer shows the bucket by another way than mapfold's."""

    def __init__(self):
        weed = CACHE / "seaweedfs/bin/weed"
        if not weed.exists():
            install = ["micromamba", "create", "-qy", "-p", CACHE / "seaweedfs", "-c", "conda-forge", "seaweedfs"]
            subprocess.run(install, check=True)
        self.folder = tempfile.TemporaryDirectory()
        user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        Path(self.folder.name, "s3.json").write_text(json.dumps({"identities": [user]}))
        certificate = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
        certificate += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        subprocess.run(["openssl", *certificate.split()], cwd=self.folder.name, check=True, capture_output=True)
        names = ["s3.port.https"]
        names += [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        flags = "-ip=127.0.0.1 -dir=. -s3 -s3.config=s3.json -s3.port.iceberg=0 -master.volumeSizeLimitMB=256"
        flags += " -volume.max=64 -master.telemetry=false -master.peers=none -filer.localSocket=f -s3.localSocket=s"
        flags += " -s3.cert.file=cert.pem -s3.key.file=key.pem"
        self.start([weed, "server", *flags.split(), *(f"-{name}={port}" for name, port in ports.items())])
        self.endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        self.tls_endpoint = f"https://127.0.0.1:{ports['s3.port.https']}"
        self.filer = f"http://127.0.0.1:{ports['filer.port']}/buckets/lake"
        self.url = "s3://lake"
        wait_until("SeaweedFS is up", self.is_up)

    def is_up(self):
        assert self.process.poll() is None, Path(self.log.name).read_text()
        try:
            self.put("up", bytes(4096))
            http.open(self.endpoint + "/status").close()
        except OSError:
            return False
        return True

    def put(self, path, content):
        http.open(urllib.request.Request(f"{self.filer}/{path}", content, method="PUT")).close()

    def get(self, path):
        with http.open(f"{self.filer}/{path}") as answer:
            return answer.read()

    def files(self, folder):
        """The names of the files at any depth, hidden ones and unfinished uploads' parts included."""
        request = urllib.request.Request(f"{self.filer}/{folder}/?limit=9999", headers={"Accept": "application/json"})
        try:
            with http.open(request) as answer:
                entries = json.load(answer)["Entries"] or []
        except urllib.error.HTTPError as error:
            with error:
                assert error.code == 404
            return []
        found = []
        for entry in entries:
            name = entry["FullPath"].rsplit("/", 1)[1]
            found += self.files(f"{folder}/{name}") if entry["Mode"] >> 31 else [name]
        return found


class Hdfs(Server):
    """Hadoop's minicluster, with a copy of a local folder at /given. Hadoop's own client shows its files."""

    def __init__(self, given):
        for artifact in HADOOP:
            if not (CACHE / "hadoop" / ("-".join(artifact.split(":")[1:]) + ".jar")).exists():
                copy = ["dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={CACHE}/hadoop"]
                subprocess.run(["mvn", "--quiet", *copy], check=True, cwd=tempfile.gettempdir())
        self.folder = tempfile.TemporaryDirectory()
        java = ["java", "-XX:TieredStopAtLevel=1", "-Xmx512m", "-cp", f"{CACHE}/hadoop/*"]
        source = Path(__file__).absolute().with_name("Hdfs.java")
        self.start([*java, source, self.folder.name + "/hdfs", given], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        port = self.process.stdout.readline().strip()
        assert port, Path(self.log.name).read_text()
        self.url = f"hdfs://127.0.0.1:{port}"

    def copy(self, path):
        local = Path(tempfile.mkdtemp(dir=self.folder.name), "copy")
        print(f"/{path}\n{local}", file=self.process.stdin, flush=True)
        assert self.process.stdout.readline(), Path(self.log.name).read_text()
        return local

    def get(self, path):
        return self.copy(path).read_bytes()

    def files(self, folder):
        return [file.name for file in self.copy(folder).rglob("*") if file.is_file()]

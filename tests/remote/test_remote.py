"""S3 and HDFS through the binary, against real servers. See `run`."""

import io
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

import peers
import tpc
from answers import Answer
from script import Script
from servers import KEY, S3, SECRET, Hdfs, free_ports, isolate, wait_until

BINARY = Path(os.environ["MAPFOLD_BINARY"])
TPCH = tpc.workload("tpch", 0.01)
# It comes to three parts of an upload.
LARGE = "SELECT n, repeat(n::VARCHAR, 40) AS text FROM range(100000) t(n)"


def setUpModule():
    isolate()


class AnyStore:
    """What holds for both. The folder `given` has TPC-H, and more small files than one page of a listing."""

    @classmethod
    def gather(cls, small_files):
        given = Path(cls.enterClassContext(tempfile.TemporaryDirectory()), "given")
        shutil.copytree(TPCH.tables["nation"].parent, given)
        for number in range(small_files):
            (given / f"many/part={number % 3}").mkdir(parents=True, exist_ok=True)
            (given / f"many/part={number % 3}/{number}.csv").write_text(f"n\n{number}\n")
        (given / "many/_SUCCESS").write_text("not a table")
        cls.small_files = small_files
        return given

    def setUp(self):
        self.data = self.enterContext(tempfile.TemporaryDirectory())
        self.url = self.server.url

    def mapfold(self, *arguments, **environment):
        command = [BINARY, "--data-dir", self.data, *arguments]
        return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)

    def sql(self, sql, **environment):
        ran = self.mapfold("-c", sql, **environment)
        self.assertEqual((ran.returncode, ran.stderr), (0, ""))
        return ran.stdout.splitlines()[1:]

    def refused(self, sql, *words, **environment):
        started, ran = time.monotonic(), self.mapfold("-c", sql, **environment)
        self.assertLess(time.monotonic() - started, 60)
        self.assertEqual(ran.returncode, 1, ran.stderr)
        for word in words:
            self.assertIn(word, ran.stderr)
        self.assertNotIn("hush", ran.stderr)

    def tpch(self, environment):
        tables = {name: f"{self.url}/given/{path.name}" for name, path in TPCH.tables.items()}
        engine, reference = Script([BINARY], tables, environment), peers.start_duckdb(TPCH.tables)
        self.addCleanup(engine.close)
        for query in TPCH.queries:
            self.assertIsNone(Answer(query, reference).difference(engine.fetch(query)), query.name)

    def test_tpch_matches_duckdb(self):
        self.tpch(None)

    def test_tpch_on_a_cluster_that_allows_only_its_folders(self):
        allowed = [f"--allow-url={self.url}/given", f"--allow-url={self.url}/shared/"]
        command = [BINARY, "cluster", "up", "--workers=2", f"--dir={self.data}/cluster", *allowed]
        log = self.enterContext(Path(self.data, "log").open("w"))
        cluster = self.enterContext(subprocess.Popen(command, stdout=log, stderr=log))
        self.addCleanup(cluster.terminate)
        described = Path(self.data, "cluster/endpoint.json")
        wait_until("the cluster is ready", lambda: described.exists() or cluster.poll() is not None)
        endpoint = json.loads(described.read_text())
        connected = {
            "MAPFOLD_URL": endpoint["url"],
            "MAPFOLD_TOKEN": endpoint["token"],
            "AWS_SECRET_ACCESS_KEY": "wrong",
        }
        self.tpch(os.environ | connected)
        target = f"{self.url}/shared/n.csv"
        self.assertEqual(self.sql(f"COPY nation TO '{target}'; SELECT count(*) FROM '{target}'", **connected), ["25"])
        elsewhere = f"hdfs://127.0.0.1:{free_ports(1)[0]}/given/x.csv"
        for outside in (f"{self.url}/given2/x.csv", f"{self.url}/*/x.csv", "s3://other/given/x.csv", elsewhere):
            self.refused(f"SELECT * FROM '{outside}'", "outside the remote places", **connected)
            self.refused(f"COPY nation TO '{outside}'", "outside the remote places", **connected)
        self.refused(f"SELECT * FROM '{self.url}/given/../x.csv'", "`..`", **connected)
        self.assertNotIn("hush", "".join(self.sql("SELECT * FROM system.jobs", **connected)))
        for file in Path(self.data).rglob("*"):
            self.assertFalse(file.is_file() and SECRET.encode() in file.read_bytes(), file)

    def test_folders_and_globs_span_the_pages_of_a_listing(self):
        numbers = range(self.small_files)
        self.assertEqual(
            self.sql(f"SELECT count(*), sum(n) FROM '{self.url}/given/many'"), [f"{len(numbers)},{sum(numbers)}"]
        )
        self.assertEqual(self.sql(f"SELECT n, part FROM '{self.url}/given/m*/part=?/1[01].csv'"), ["10,1", "11,2"])
        self.refused(f"SELECT * FROM '{self.url}/given/typo.csv'", "no files match")

    def test_every_format_is_written_and_read_back(self):
        for name in ("a b+ü%20.csv", "a.csv.gz", "a.jsonl", "a.arrow", "a.xlsx", "a.parquet", "a.parquet"):
            copy = f"COPY (SELECT n FROM range(1000) t(n)) TO '{self.url}/formats/{name}'"
            self.assertEqual(self.sql(f"{copy}; SELECT sum(n) FROM '{self.url}/formats/{name}'"), ["499500"])
        self.assertIn("a b+ü%20.csv", self.server.files("formats"))
        self.assertEqual(self.sql(f"SELECT count(*) FROM '{self.url}/formats/*.csv'"), ["1000"])

    def test_a_large_file_goes_up_in_parts_and_appears_whole_or_not_at_all(self):
        target = f"{self.url}/large/a.parquet"
        self.sql(f"COPY ({LARGE}) TO '{target}' (compression 'none', row_group_size 20000)")
        stored = self.server.get("large/a.parquet")
        self.assertGreater(len(stored), 16 << 20)
        self.assertEqual(pc.sum(pq.read_table(io.BytesIO(stored))["n"]).as_py(), 4999950000)
        failing = f"{LARGE} UNION ALL SELECT 1 / (n - n), '' FROM range(1) t(n)"
        self.refused(f"COPY ({failing}) TO '{target}' (format csv)", "zero")
        self.assertTrue(self.server.get("large/a.parquet") == stored)
        self.assertEqual(self.server.files("large") + self.unfinished(), ["a.parquet"])
        text = f"{self.url}/text/a.csv"
        check = "SELECT count(*) FROM '{}' WHERE text::VARCHAR = repeat(n::VARCHAR, 40)"
        self.assertEqual(self.sql(f"COPY ({LARGE}) TO '{text}'; {check.format(text)}"), ["100000"])
        self.assertEqual(self.sql(check.format(target)), ["100000"])

    def test_a_dataflow_job_reads_it(self):
        arguments = ["--input", f"{self.url}/given/region.parquet", "--output", "/out", "--mapper", "cut -f2"]
        self.assertEqual(self.mapfold("job", "run", *arguments).stderr, "")
        self.assertEqual(self.sql("SELECT min(key), count(*) FROM 'mfs:///out'"), ["AFRICA,5"])


class TestS3(AnyStore, unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        given, cls.server = cls.gather(1100), S3()
        cls.addClassCleanup(cls.server.stop)
        os.environ["AWS_ENDPOINT_URL"] = cls.server.endpoint
        for file in filter(Path.is_file, given.rglob("*")):
            cls.server.put(file.relative_to(given.parent), file.read_bytes())

    def unfinished(self):
        return self.server.files(".uploads")

    def test_keys_come_from_a_profile_too(self):
        Path(self.data, "keys").write_text(f"[etl]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n")
        profile = {"AWS_PROFILE": "etl", "AWS_SHARED_CREDENTIALS_FILE": f"{self.data}/keys"}
        query = "SELECT count(*) FROM 's3a://lake/given/nation.parquet'"
        self.assertEqual(self.sql(query, AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY="", **profile), ["25"])

    def test_https_trusts_only_known_authorities(self):
        query, secure = "SELECT count(*) FROM 's3://lake/given/nation.parquet'", self.server.tls_endpoint
        authority = f"{self.server.folder.name}/cert.pem"
        self.assertEqual(self.sql(query, AWS_ENDPOINT_URL=secure, AWS_CA_BUNDLE=authority), ["25"])
        self.refused(query, "certificate", AWS_ENDPOINT_URL=secure)

    def test_wrong_keys_and_a_missing_bucket_are_named(self):
        for sql in ("SELECT * FROM 's3://lake/given/nation.parquet'", "COPY (SELECT 1) TO 's3://lake/x.csv'"):
            self.refused(sql, "s3://lake/", "SignatureDoesNotMatch", "credentials", AWS_SECRET_ACCESS_KEY="wrong-hush")
            self.refused(sql, "InvalidAccessKeyId", AWS_ACCESS_KEY_ID="wrong")
        self.refused("SELECT * FROM 's3://missing/a.csv'", "s3://missing/a.csv", "NoSuchBucket")

    def test_a_dead_or_silent_server_is_given_up(self):
        query, dead = "SELECT * FROM 's3://lake/a.csv'", f"http://127.0.0.1:{free_ports(1)[0]}"
        self.refused(query, "s3://lake/a.csv", "Connection refused", "AWS_ENDPOINT_URL", AWS_ENDPOINT_URL=dead)
        with socket.create_server(("127.0.0.1", 0)) as silent:
            endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
            self.refused(query, "timed out", AWS_ENDPOINT_URL=endpoint, AWS_TIMEOUT="100ms")


class TestHdfs(AnyStore, unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.server = Hdfs(cls.gather(40))
        cls.addClassCleanup(cls.server.stop)

    def unfinished(self):
        return []

    def test_the_default_file_system_comes_from_hadoops_configuration(self):
        setting = f"<property><name>fs.defaultFS</name><value>{self.url}</value></property>"
        Path(self.data, "core-site.xml").write_text(f"<configuration>{setting}</configuration>")
        query = "SELECT count(*) FROM 'hdfs:///given/nation.parquet'"
        self.assertEqual(self.sql(query, HADOOP_CONF_DIR=self.data), ["25"])
        self.refused(query, "fs.defaultFS")

    def test_a_user_without_rights_and_a_dead_server_are_named(self):
        self.refused(f"COPY (SELECT 1) TO '{self.url}/given/x.csv'", "Permission denied", HADOOP_USER_NAME="guest")
        dead = f"hdfs://127.0.0.1:{free_ports(1)[0]}/a.csv"
        self.refused(f"SELECT * FROM '{dead}'", dead, "Connection refused")

"""`--engine spark` against PySpark with separate executor processes. See `run`."""

import os
import signal
import subprocess
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import peers
import tpc
from answers import Answer
from script import Script
from servers import S3, Hdfs, isolate, wait_until
from workload import Query

BINARY = Path(os.environ["MAPFOLD_BINARY"])
# Its shuffle is too large to travel with the reports, or to be reduced on the driver.
SHUFFLING = "SELECT count(*) n, sum(c)::BIGINT FROM (SELECT n % 300000, count(*) c FROM range(600000) t(n) GROUP BY 1)"
ENDLESS = "SELECT sum(n % 7) FROM range(1000000000000) t(n)"
QUICK_JVM = "-XX:TieredStopAtLevel=1"


def setUpModule():
    isolate()


def flags(shuffle, master="local-cluster[2,1,1024]"):
    settings = [f"spark.master={master}", "spark.ui.enabled=false"]
    settings += [f"spark.{part}.extraJavaOptions={QUICK_JVM}" for part in ("driver", "executor")]
    return ["--engine=spark", f"--shuffle={shuffle}", *(f"--spark-conf={setting}" for setting in settings)]


def processes():
    """Each live process's parent and command."""
    rows = subprocess.check_output(["ps", "-eww", "-o", "pid=,ppid=,stat=,args="], text=True).splitlines()
    return {
        int(pid): (int(up), args) for pid, up, state, args in (row.split(None, 3) for row in rows) if state[0] != "Z"
    }


def descendants(root, word=""):
    everyone, found = processes(), [root]
    for parent in found:
        found += [pid for pid, (up, _) in everyone.items() if up == parent]
    return {pid: everyone[pid][0] for pid in found[1:] if word in everyone[pid][1]}


class TestSpark(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.shuffle = self.folder / "shuffle"
        self.shuffle.mkdir()

    def start(self, arguments, **environment):
        command = [BINARY, "--data-dir", self.folder / "data", *arguments]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = self.enterContext(subprocess.Popen(command, env=os.environ | environment, text=True, **pipes))
        self.addCleanup(process.kill)
        return process

    def test_tpch_and_then_a_query_whose_executor_is_killed(self):
        tpch = tpc.workload("tpch", 0.01)
        engine, reference = Script([BINARY, *flags(self.shuffle)], tpch.tables), peers.start_duckdb(tpch.tables)
        self.addCleanup(engine.close)
        for query in tpch.queries:
            self.assertIsNone(Answer(query, reference).difference(engine.fetch(query)), query.name)

        stored = "CREATE TABLE big AS FROM lineitem WHERE l_quantity > 25; SELECT count(*) FROM big JOIN orders ON l_orderkey = o_orderkey"
        expected = reference(Query("", "SELECT count(*) FROM lineitem WHERE l_quantity > 25"))[0][0]
        self.assertEqual(engine.fetch(Query("stored", stored))[0][0], expected)

        root = engine.process.pid
        self.assertEqual(len(descendants(root, "CoarseGrainedExecutorBackend")), 2)
        with ThreadPoolExecutor() as threads:
            result = threads.submit(engine.fetch, Query("killed", SHUFFLING))
            tasks = {}
            wait_until("a task runs", lambda: tasks.update(descendants(root, "spark-task")) or tasks or result.done())
            task, executor = tasks.popitem()
            os.kill(executor, signal.SIGKILL)
            self.assertEqual([column[0].as_py() for column in result.result().columns], [300000, 600000])
        self.assertNotIn(task, processes())
        wait_until("the query's files are gone", lambda: not list(self.shuffle.rglob("*.arrows")))
        started = descendants(root)
        engine.close()
        self.assertEqual(list(self.shuffle.iterdir()), [])
        wait_until("Spark has ended", lambda: not started.keys() & processes().keys())

    def test_a_shuffle_through_s3_and_a_tasks_error(self):
        s3 = S3()
        self.addCleanup(s3.stop)
        s3.put("in.csv", b"n\n1\n0\n")
        script = f"{SHUFFLING}; SELECT 1 / n FROM 's3://lake/in.csv'"
        process = self.start(
            [*flags("s3://lake/tmp", "local-cluster[1,2,1024]"), "-c", script], AWS_ENDPOINT_URL=s3.endpoint
        )
        wait_until("there is a shuffle file", lambda: any(name.endswith(".arrows") for name in s3.files("tmp")))
        out, errors = process.communicate()
        self.assertEqual((process.returncode, out.split()[1:]), (1, ["300000,600000"]), errors)
        self.assertIn("division by zero", errors)
        self.assertEqual(s3.files("tmp"), [])

    def test_a_shuffle_through_hdfs_and_a_cancelled_query(self):
        hdfs = Hdfs(self.shuffle)
        self.addCleanup(hdfs.stop)
        process = self.start([*flags(f"{hdfs.url}/given", "local[2]"), "-c", f"{SHUFFLING}; {ENDLESS}"])
        self.assertEqual([process.stdout.readline() for _ in range(2)][1], "300000,600000\n")
        wait_until("tasks run", lambda: descendants(process.pid, "spark-task"))
        started = descendants(process.pid)
        process.send_signal(signal.SIGINT)
        self.assertEqual(process.wait(), -signal.SIGINT)
        wait_until("Spark has ended", lambda: not started.keys() & processes().keys())
        self.assertEqual(list(hdfs.copy("given").iterdir()), [])

    def test_a_killed_engine_leaves_no_process_or_file(self):
        process = self.start([*flags(self.shuffle, "local[2]"), "-c", ENDLESS], TMPDIR=str(self.folder))
        wait_until("tasks run", lambda: descendants(process.pid, "spark-task"))
        started = descendants(process.pid)
        process.kill()
        wait_until("Spark has ended", lambda: not started.keys() & processes().keys())
        self.assertEqual(list(self.shuffle.iterdir()) + list(self.folder.glob("mapfold-*")), [])

    def test_what_keeps_it_from_starting_is_named(self):
        for arguments, environment, words in [
            (flags(self.shuffle), {"SPARK_HOME": str(self.folder)}, "cannot start"),
            (flags(self.shuffle, "nonsense"), {}, "Master must"),
            (flags(self.folder / "typo"), {}, "typo: No such file"),
        ]:
            process = self.start([*arguments, "-c", "SELECT 1"], **environment)
            self.assertIn(words, process.communicate()[1])
            self.assertEqual((process.returncode, list(self.shuffle.iterdir())), (1, []))

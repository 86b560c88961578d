"""Lets Spark schedule mapfold's tasks. It knows nothing of queries.

Each connection to the `jobs` socket is one Spark job: a line for each task comes in, is piped to a
task process on an executor, and that process's line goes back. Executors need no Python.
"""

import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from pyspark import SparkContext

MAX_JOBS_AT_ONCE = 64


class Driver:
    def __init__(self, executable: str) -> None:
        self.context = SparkContext(appName="mapfold")
        self.java = self.context._jsc
        installed = self.context.getConf().get("spark.mapfold.executable")
        if installed or self.context.master.split("[")[0] == "local":
            self.command = [installed or executable, "spark-task"]
        else:
            self.context.addFile(executable)
            self.command = [f"./{os.path.basename(executable)}", "spark-task"]
        self.threads = ThreadPoolExecutor(2 * MAX_JOBS_AT_ONCE)
        self.room = threading.Semaphore(MAX_JOBS_AT_ONCE)

    def answer(self, to: socket.socket, **fields: object) -> None:
        to.sendall(json.dumps({"cores": self.context.defaultParallelism, **fields}).encode() + b"\n")

    def accept(self, listener: socket.socket) -> None:
        for number in range(sys.maxsize):
            self.room.acquire()
            self.threads.submit(self.run, listener.accept()[0], f"mapfold-{number}")

    def run(self, connection: socket.socket, group: str) -> None:
        done = threading.Event()
        try:
            request = json.loads(connection.makefile().readline())
            self.java.setJobGroup(group, request["title"], True)
            self.threads.submit(self.cancel_on_close, connection, group, done)
            tasks = self.java.parallelize(request["tasks"], len(request["tasks"]))
            reports = tasks.pipe(self.command).collect()
            self.answer(connection, reports=[reports.get(index) for index in range(reports.size())])
        except Exception as error:  # noqa: BLE001 - whatever it is, the user is to hear of it
            cause = getattr(error, "java_exception", None)
            self.answer(connection, failure=cause.getMessage() if cause else repr(error))
        finally:
            done.set()
            self.room.release()

    def cancel_on_close(self, connection: socket.socket, group: str, done: threading.Event) -> None:
        with suppress(OSError):
            connection.recv(1)
        # The job may not have been submitted yet.
        while not done.wait(0.05):
            self.java.cancelJobGroup(group)


def main(folder: str, executable: str, shuffle: str) -> None:
    control, listener = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
    control.connect(f"{folder}/control")
    listener.bind(f"{folder}/jobs")
    listener.listen(socket.SOMAXCONN)
    driver = Driver(executable)
    threading.Thread(target=driver.accept, args=[listener], daemon=True).start()
    is_orphan = True
    with suppress(OSError):
        driver.answer(control)
        is_orphan = not control.recv(1)
    driver.context.stop()
    if is_orphan:
        subprocess.run([executable, "spark-clean", shuffle, folder], check=False)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])

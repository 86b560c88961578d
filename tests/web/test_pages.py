"""A real cluster's pages in headless Chromium. `run` starts this."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.common.by import By

MAPFOLD = os.environ["MAPFOLD"]
MARKUP = "<img src=x onerror=\"document.title='run'\"><b>"
ENDLESS = "SELECT sum(n % 7) FROM range(1000000000000) t(n)"
REPORT = """SELECT city, count(*) AS trips, sum(fare) AS total
FROM (SELECT n % 50000 AS zone, n % 97 AS fare FROM range(3000000) t(n)) JOIN zones USING (zone)
GROUP BY city ORDER BY total DESC"""


def wait_for(find):
    deadline = time.monotonic() + 60
    while not (found := find()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


class Pages(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.log = folder / "log"
        shape = ["--masters=3", "--workers=3", "--racks=2", "--slots=2", f"--dir={folder / 'cluster'}"]
        (folder / "cluster.toml").write_text("[tracker]\nmax_task_failures = 10\n")
        shape.append(f"--config={folder / 'cluster.toml'}")
        cluster = subprocess.Popen([MAPFOLD, "cluster", "up", *shape], stderr=cls.enterClassContext(cls.log.open("w")))
        cls.addClassCleanup(cluster.wait)
        cls.addClassCleanup(cluster.terminate)
        wait_for((folder / "cluster/endpoint.json").exists)
        cls.endpoint = json.loads((folder / "cluster/endpoint.json").read_text())
        cls.environment = os.environ | {"MAPFOLD_URL": cls.endpoint["url"], "MAPFOLD_TOKEN": cls.endpoint["token"]}
        cls.leader, cls.follower, _ = cls.sql("SELECT web FROM system.masters ORDER BY leader DESC")
        cls.sql("CREATE TABLE zones AS SELECT n AS zone, 'city ' || n % 300 AS city FROM range(50000) t(n)")

        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
        for flag in [*flags.split(), "disable-sync", "window-size=1200,1000"] + ["no-sandbox"] * (os.geteuid() == 0):
            options.add_argument(f"--{flag}")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        cls.browser = webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))
        cls.addClassCleanup(cls.browser.quit)

    def setUp(self):
        self.browser.delete_all_cookies()

    def tearDown(self):
        """No script has failed, and nothing was blocked for coming from elsewhere."""
        self.assertEqual([entry for entry in self.browser.get_log("browser") if entry["source"] != "network"], [])

    @classmethod
    def mapfold(cls, *arguments):
        return subprocess.check_output([MAPFOLD, *arguments], env=cls.environment, text=True).strip()

    @classmethod
    def sql(cls, sql):
        return cls.mapfold("-c", sql).splitlines()[1:]

    def submit(self, sql):
        job = self.mapfold("job", "submit", sql)
        self.addCleanup(subprocess.run, [MAPFOLD, "job", "kill", job], env=self.environment, capture_output=True)
        return job

    def texts(self, selector):
        """In one step, since the page renews itself."""
        script = "return [...document.querySelectorAll(arguments[0])].map(found => found.textContent.trim())"
        return self.browser.execute_script(script, selector)

    def click(self, selector, text):
        script = "[...document.querySelectorAll(arguments[0])].find(found => found.textContent == arguments[1]).click()"
        before = self.browser.current_url
        self.browser.execute_script(script, selector, text)
        wait_for(lambda: self.browser.current_url != before and self.texts("h1"))

    def sign_in(self, site, token=None):
        self.browser.get(site)
        self.browser.find_element(By.NAME, "password").send_keys((token or self.endpoint["token"]) + "\n")
        wait_for(lambda: self.texts("nav"))

    def link(self, site):
        return re.search(rf"{site}/signin\S+", self.log.read_text()).group()

    def task_processes(self):
        """Once all six are there and idle."""
        tasks = (Path(f"/proc/{worker['pid']}/task") for worker in self.endpoint["workers"])
        is_idle = self.sql("SELECT sum(running) FROM system.workers") == ["0"]
        with contextlib.suppress(OSError):
            pids = [int(pid) for task in tasks for file in task.glob("*/children") for pid in file.read_text().split()]
            return is_idle and len(pids) == 6 and pids

    def picture(self, name):
        if folder := os.environ["SCREENSHOTS"]:
            self.browser.save_screenshot(f"{folder}/{name}.png")

    def test_the_printed_link_signs_in_once_and_leaves_no_secret(self):
        self.browser.get(self.link(self.leader))
        self.assertEqual((self.browser.current_url, self.texts("h1")), (self.leader + "/", ["Jobs"]))
        self.assertEqual(self.browser.execute_script("return document.referrer + document.cookie"), "")
        self.assertNotIn(self.endpoint["token"], self.log.read_text() + self.browser.page_source)
        self.browser.find_element(By.CSS_SELECTOR, "header button").click()
        wait_for(lambda: self.texts("h1") == ["Sign in"])
        self.picture("sign-in")
        self.browser.get(self.link(self.leader))
        self.assertIn("has been used", self.texts("main")[0])

    def test_a_follower_says_who_leads(self):
        self.sign_in(self.follower)
        self.assertEqual(self.texts("main a"), [self.leader])

    def test_a_job_shows_its_progress_stages_and_a_failed_attempt(self):
        self.sign_in(self.leader)
        processes = wait_for(self.task_processes)
        for pid in processes:
            os.kill(pid, signal.SIGSTOP)
        job = self.submit(REPORT)
        wait_for(lambda: self.sql(f"SELECT attempts > 0 FROM system.jobs WHERE id = {job}") == ["true"])
        for pid in processes:
            os.kill(pid, signal.SIGKILL)
        wait_for(lambda: job in self.texts("td a"))
        self.click("td a", job)
        wait_for(lambda: self.texts("h1 .badge") == ["finished"])
        self.picture("job")
        self.assertEqual(self.texts("#statement"), [REPORT])
        self.assertIn("SIGKILL", self.texts("table")[0])
        shown = [len(self.texts(part)) for part in (".timeline .worker", ".lane i", ".lane i.failed", "td .failed")]
        counts = "count(DISTINCT worker), count(*), count(*) FILTER (state = 'failed') AS failed, failed"
        self.assertEqual([",".join(map(str, shown))], self.sql(f"SELECT {counts} FROM system.tasks WHERE job = {job}"))
        stages = self.mapfold("-c", f"EXPLAIN {REPORT}")
        self.assertEqual(len(self.texts(".graph .stage")), len(re.findall("^stage", stages, re.MULTILINE)))
        self.assertGreaterEqual(len(self.texts(".graph path")), len(self.texts(".graph .stage")) - 1)

    def test_pools_and_workers_show_what_runs(self):
        self.sign_in(self.leader)
        job = self.submit(f"SET pool = 'reports'; {ENDLESS}")
        wait_for(lambda: self.texts("tr:nth-child(2) td")[:2] == [job, "running"])
        self.picture("jobs")
        self.click("nav a", "Pools")
        wait_for(
            lambda: self.texts("td")[:1] == ["reports"] and all(float(slots) > 0 for slots in self.texts("td")[1:3])
        )
        self.picture("pools")
        self.click("nav a", "Workers")
        self.assertEqual(sorted(self.texts("#workers td:nth-child(2)")), ["r1", "r1", "r2"])
        self.assertEqual(sorted(self.texts("#masters .badge")), ["follower", "follower", "leader"])
        self.picture("workers")
        self.browser.get(self.link(self.endpoint["workers"][1]["web"]))
        wait_for(lambda: job in self.texts("#tasks td:first-child"))
        self.assertTrue(self.texts("#blocks code"))
        self.picture("worker")

    def test_the_store_has_its_health_quotas_and_files(self):
        self.mapfold("quota", "set", "/tables", "--space", "1GiB")
        self.sign_in(self.leader)
        self.click("nav a", "Store")
        self.assertEqual((self.texts("#nodes .badge"), self.texts(".figures dd")[3:]), (["live"] * 3, ["0"] * 3))
        self.assertIn("of 1.0 GiB", self.texts("#quotas")[0])
        self.picture("store")
        self.click("#quotas a", "/tables")
        self.click("td a", "zones")
        self.picture("files")
        self.click("td a", self.texts("td a")[0])
        self.assertEqual(self.texts("td.prose")[0].count("grpc://"), 3)

    def test_users_text_stays_text_and_is_theirs_alone(self):
        quoted = MARKUP.replace("'", "''")
        self.sql(f"COPY (SELECT 1 AS n) TO 'mfs:///{quoted}/{quoted}.csv'")
        failing = f"SET pool = '{quoted}'; SELECT CAST('{quoted}' || n AS DATE) FROM 'mfs:///{quoted}/{quoted}.csv'"
        subprocess.run([MAPFOLD, "-c", failing], env=self.environment, capture_output=True, check=False)
        [job] = self.sql("SELECT max(id) FROM system.jobs WHERE state = 'failed'")
        self.submit(f"SET pool = '{quoted}'; {ENDLESS}")
        self.sign_in(self.leader)
        for path in ("/jobs", f"/jobs/{job}", "/pools", "/files"):
            self.browser.get(self.leader + path)
            self.assertIn(MARKUP, self.texts("main")[0])
            self.assertEqual(self.texts("main img, main b"), [])
        self.click("td a", MARKUP)
        self.assertEqual(self.texts("td a"), [MARKUP + ".csv"])

        self.browser.delete_all_cookies()
        self.sign_in(self.leader, self.mapfold("user", "add", "ann"))
        self.assertEqual(set(self.texts("td.statement")), {"another user's"})
        self.browser.get(f"{self.leader}/jobs/{job}")
        self.assertEqual((self.texts("h1 .badge"), self.texts("pre")), (["failed"], []))


if __name__ == "__main__":
    unittest.main()

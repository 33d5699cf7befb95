import random
import resource
import sys

import pytest

from tests import faults

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sets limits on other processes")


def test_a_tormented_search_on_two_workers_in_another_time_zone_ends_the_same(
    job, undisturbed, tmp_path, monkeypatch
):
    monkeypatch.setenv("TZ", "Asia/Kolkata")
    chosen = [faults.kill_worker, faults.ctrl_c, faults.torn_write]
    struck = faults.torment(job, tmp_path, chosen, random.Random(3))
    assert struck == [fault.__name__ for fault in chosen]
    assert faults.results(tmp_path) == undisturbed
    assert not list(tmp_path.rglob("*.partial"))


def test_an_impossible_job_exits_2_under_a_memory_cap(coinassay, job, tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

    huge = ("--set", "search.trials=10000", "--set", "cv.groups=40")
    done = coinassay("run", job, "--out", tmp_path / "run", *huge, preexec_fn=cap)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("Error: Trials × splits is 7,800,000, and the limit is 500,000.")
    assert not (tmp_path / "run").exists()

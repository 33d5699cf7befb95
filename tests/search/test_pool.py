import subprocess
import sys
from concurrent.futures import Future
from functools import partial

import psutil
import pytest

from coinassay.errors import CoinassayError
from coinassay.search import pool
from coinassay.search.workers import IN_FLIGHT, completed, open_workers
from tests.faults import wait_until
from tests.search import stand_ins


def test_a_worker_maps_the_market_survives_errors_and_is_replaced(tmp_path, monkeypatch):
    with open_workers(stand_ins.MARKET, tmp_path / "scratch", 1) as workers:
        first = workers.submit(stand_ins.describe).result()
        assert (first["sum"], first["mapped"], first["threads"]) == (28, True, "1")
        with pytest.raises(ValueError, match="the real cause"):
            workers.submit(stand_ins.fail).result()
        assert workers.submit(stand_ins.describe).result() == first
        once = partial(stand_ins.die_once, tmp_path / "marker")
        assert workers.submit(once).result() == "second attempt"
        last = workers.submit(stand_ins.describe).result()["pid"]
        monkeypatch.setattr(pool, "ATTEMPTS", 1)
        with pytest.raises(CoinassayError, match=r"exit status 9.*memory"):
            workers.submit(stand_ins.die).result()
    assert not psutil.pid_exists(last)
    assert not (tmp_path / "scratch").exists()


def test_a_busy_worker_dies_with_its_driver(tmp_path, request):
    command = [sys.executable, "-m", "tests.search.stand_ins", tmp_path]
    with subprocess.Popen(command, cwd=request.config.rootpath, stderr=subprocess.PIPE) as driver:
        try:
            wait_until(lambda: (tmp_path / "pid").exists())
        finally:
            driver.kill()
        # The worker shares this pipe, so it ends only when the worker does.
        assert driver.communicate(timeout=60)[1] == b""


def test_tasks_in_flight_are_many_and_bounded():
    class Instant:
        submitted = 0

        def submit(self, task):
            self.submitted += 1
            future = Future()
            future.set_result(-task)
            return future

    workers = Instant()
    finished = completed(workers, range(3 * IN_FLIGHT))
    assert next(finished) == (0, 0)
    assert workers.submitted == IN_FLIGHT
    assert list(finished) == [(task, -task) for task in range(1, 3 * IN_FLIGHT)]


def test_the_driver_loads_no_torch_and_help_loads_nothing_heavy():
    code = (
        "import sys, coinassay.cli\n"
        "assert not {'numpy', 'pandas', 'pydantic', 'optuna'} & set(sys.modules)\n"
        "import coinassay.workflows.run\n"
        "assert not {'torch', 'distributed'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

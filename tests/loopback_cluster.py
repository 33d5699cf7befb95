"""A real `dask scheduler` and `dask worker` processes on this machine, for tests and timings."""

import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path


class LoopbackCluster:
    """Everything listens on 127.0.0.1 only, and ends with the `with` block."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._processes: list[subprocess.Popen] = []

    def __enter__(self) -> "LoopbackCluster":
        file = self._folder / "scheduler.json"
        self.scheduler = self._dask("scheduler", "--port=0", f"--scheduler-file={file}")
        while not (file.exists() and file.read_text().endswith("}")):
            if self.scheduler.poll() is not None:
                raise RuntimeError(f"The scheduler did not start: see {self._folder}/dask.log")
            time.sleep(0.05)
        self.address = json.loads(file.read_text())["address"]
        return self

    def __exit__(self, *error: object) -> None:
        for process in self._processes:
            process.kill()
            process.wait()

    def add_worker(self, threads: int = 1, **environment: str) -> subprocess.Popen:
        """Without a nanny, so that the process is the worker and a killed one stays dead."""
        options = (f"--nthreads={threads}", "--no-nanny", f"--local-directory={self._folder}")
        return self._dask("worker", self.address, *options, **environment)

    def add_crowd(self, count: int) -> subprocess.Popen:
        """Many workers in one process: a real load on the scheduler, for tasks that do no work."""
        return self._start(__file__, self.address, str(count))

    def _dask(self, *arguments: str, **environment: str) -> subprocess.Popen:
        loopback = ("--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0")
        return self._start("-m", "dask", *arguments, *loopback, **environment)

    def _start(self, *arguments: str, **environment: str) -> subprocess.Popen:
        with (self._folder / "dask.log").open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, *arguments],
                env=os.environ | environment,
                stdout=log,
                stderr=log,
            )
        self._processes.append(process)
        return process


async def _crowd(address: str, count: int) -> None:
    import dask
    from distributed import Worker

    # Each worker watches its process many times a second, which a hundred cannot do at once.
    housekeeping = {"admin.tick.interval": "2s", "admin.system-monitor.interval": "60s"}
    housekeeping |= {"admin.system-monitor.gil.enabled": False, "worker.profile.enabled": False}
    dask.config.set({f"distributed.{name}": value for name, value in housekeeping.items()})
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    options |= {"heartbeat_interval": "5s"}
    workers = [await Worker(address, nthreads=1, **options) for _ in range(count)]
    await workers[0].finished()


if __name__ == "__main__":
    asyncio.run(_crowd(sys.argv[1], int(sys.argv[2])))

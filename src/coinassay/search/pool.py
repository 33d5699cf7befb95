"""Worker processes on this machine.

`ProcessPoolExecutor` would not do: one killed worker loses every running fit and can hang the
pool, and its workers outlive a killed driver. Here each worker has pipes of its own.
"""

import faulthandler
import gc
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import joblib
import psutil
from threadpoolctl import threadpool_limits

from coinassay.agents.prepared import PreparedMarket
from coinassay.code import describe_crash
from coinassay.compiling import load_ahead
from coinassay.envs import Market
from coinassay.errors import CoinassayError
from coinassay.files import writing
from coinassay.memory import keep_freed_memory
from coinassay.search.spares import Spare, take_spare
from coinassay.search.worker_terms import ONE_THREAD, Task

Process = subprocess.Popen | Spare

ATTEMPTS = 3
WATCH_SECONDS = 0.1
_KILLED = -9  # the exit status after SIGKILL
_MARKET = "market.joblib"  # written by this run for its own workers, and never read again
# The modules whose compiled code every fit needs.
_ALWAYS_RUN = ("envs.accounting", "envs.backtest", "envs.ledger", "verdict.benchmark", "trailing")

# Ctrl-C reaches the whole process group, and is the driver's to handle.
_WORKER = (
    f"import gc, signal, sys; gc.disable(); signal.signal({signal.SIGINT:d}, signal.SIG_IGN); "
    f"from {__name__} import serve; serve(int(sys.argv[1]))"
)


@contextmanager
def local_pool(market: Market, scratch: Path, count: int) -> Iterator["Pool"]:
    """Workers that map one copy of the market from `scratch`, which is removed afterwards."""
    pool = Pool(scratch, count)
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        with writing(scratch / _MARKET):
            joblib.dump(market, scratch / _MARKET)
        del market  # it may be a large copy
        yield pool
    finally:
        pool.close()
        shutil.rmtree(scratch, ignore_errors=True)


class Pool:
    """Up to `count` processes, each started when first needed and fed by a thread of its own."""

    def __init__(self, scratch: Path, count: int) -> None:
        self._scratch = scratch
        self._threads = ThreadPoolExecutor(count)
        self._processes: dict[int, Process] = {}
        self._waiting: list[tuple[Task, Future]] = []
        self._affinities: dict[int, set[Hashable]] = defaultdict(set)  # of each thread's tasks
        self._lock = threading.Lock()
        self._closed = False

    def submit(self, task: Task) -> Future:
        future: Future = Future()
        with self._lock:
            self._waiting.append((task, future))
        self._threads.submit(self._run_next)
        return future

    def close(self) -> None:
        """End every worker at once, and drop the tasks that have not finished."""
        with self._lock:
            self._closed = True
            for process in self._processes.values():
                process.kill()
        self._threads.shutdown(cancel_futures=True)
        for _, future in self._waiting:
            future.cancel()
        for process in self._processes.values():
            _reap(process)

    def _run_next(self) -> None:
        task, future = self._take()
        try:
            future.set_result(self._run(task))
        except BaseException as error:
            future.set_exception(error)

    def _take(self) -> tuple[Task, Future]:
        """The first task that is like none of another worker's, or else simply the first.

        Tasks are alike if they have the same `affinity`, which says that they share some work.
        """
        with self._lock:
            own = self._affinities[threading.get_ident()]
            others = set().union(*self._affinities.values()) - own - {None}
            kinds = (_affinity(task) for task, _ in self._waiting)
            place = next((n for n, kind in enumerate(kinds) if kind not in others), 0)
            task, future = self._waiting.pop(place)
            own.add(_affinity(task))
            return task, future

    def _run(self, task: Task) -> Any:
        for _ in range(ATTEMPTS):
            process = self._own_process()
            assert process.stdin
            assert process.stdout
            try:
                pickle.dump(task, process.stdin)
                process.stdin.flush()
                result, error = pickle.load(process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                _reap(process)
                continue
            if error:
                raise error
            return result
        raise CoinassayError(f"A worker died {ATTEMPTS} times on {task}. {self._cause(process)}")

    def _cause(self, process: Process) -> str:
        """Why a worker died."""
        log = self._own_crash_log()
        if log.exists() and (crash := describe_crash(log.read_text())):
            return crash
        if process.returncode == _KILLED:
            return "It was killed, as happens when memory runs out. Try fewer --workers."
        return (
            f"It ended with exit status {process.returncode}. Look for its own message above, or "
            "for a place where your code or one of its libraries ends the process."
        )

    def _own_crash_log(self) -> Path:
        return self._scratch / f"crash-{threading.get_ident()}.txt"

    def _own_process(self) -> Process:
        with self._lock:
            if self._closed:
                raise CancelledError
            process = self._processes.get(threading.get_ident())
            if process is None or process.returncode is not None:
                process = self._processes[threading.get_ident()] = take_spare() or _new_worker()
                assert process.stdin
                pickle.dump((self._scratch, self._own_crash_log()), process.stdin)
            return process


def _affinity(task: Task) -> Hashable:
    return getattr(task, "affinity", None)


def _new_worker() -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _WORKER, str(os.getpid())],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )


def _reap(process: Process) -> None:
    process.kill()
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(OSError):
            pipe.close()


def serve_as_spare(driver: int) -> None:
    """`serve`, in a process whose libraries have loaded with all of the driver's threads."""
    os.environ.update(ONE_THREAD)
    threadpool_limits(1)
    load_ahead(*(f"coinassay.{name}" for name in _ALWAYS_RUN))
    serve(driver)


def serve(driver: int) -> None:
    """A worker's life: answer each task on standard input, for as long as the driver lives."""
    gc.freeze()  # what the libraries hold is never garbage, and takes long to search
    gc.set_threshold(10_000)
    gc.enable()
    keep_freed_memory()
    # A user's stray `print` or `input` must not touch the pipes.
    tasks, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # It polls: on Windows, a thread that blocks on the pipe hangs the loading of libraries.
    threading.Thread(target=_exit_with, args=[driver], daemon=True).start()
    with suppress(EOFError, BrokenPipeError, FileNotFoundError, pickle.UnpicklingError):
        scratch, crash_log = pickle.load(tasks)
        faulthandler.enable(crash_log.open("w"), all_threads=False)
        prepared = PreparedMarket(joblib.load(scratch / _MARKET, mmap_mode="r"))
        while True:
            task = pickle.load(tasks)
            try:
                answer = pickle.dumps((task(prepared), None))
            except Exception as error:
                answer = pickle.dumps((None, error))
            answers.write(answer)
            answers.flush()
    os._exit(1)  # the driver is gone


def _exit_with(driver: int) -> None:
    """End the whole process once the driver has ended, in the middle of a fit if need be."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(driver)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(WATCH_SECONDS)
    os._exit(1)

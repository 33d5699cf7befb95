"""The cost of a Python process, from its start to its exit."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float  # the peak of the largest process, which starts from the caller's own


def measure(*arguments: object, allowed_exits: tuple[int, ...] = (0,), environment=None) -> Usage:
    command, started = [sys.executable, *map(str, arguments)], time.perf_counter()
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen(command, env=environment, **streams)
    messages = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in allowed_exits:
        sys.exit(f"{arguments} failed:\n{messages}")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Usage(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak_bytes / 1e9)

"""A small job's fits run in the driver, since starting workers would take longer than they do."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager

from threadpoolctl import ThreadpoolController

from coinassay.agents.prepared import PreparedMarket
from coinassay.config import Config
from coinassay.envs import Market
from coinassay.search.pool import Pool
from coinassay.search.worker_terms import Task

# A worker takes seconds to load scikit-learn, and two workers save only half of what is left.
HEAD_START_SECONDS = 8.0


def may_be_small(config: Config) -> bool:
    """Whether it is one trial of an installed estimator.

    Users' own code always runs in workers, where a crash or a leftover state cannot reach the run.
    """
    strategy = config.strategy
    if strategy is None or strategy.kind != "estimator" or strategy.code.files:
        return False
    return config.search.distinct_trials == 1


class HeadStart:
    """Runs tasks at once, until the job has proved long enough for workers. They do the rest."""

    def __init__(self, market: Market, start_pool: Callable[[], Pool]) -> None:
        self._prepared, self._start_pool = PreparedMarket(market), start_pool
        self._pool: Pool | None = None
        self._libraries = ThreadpoolController()
        self._seconds_used = 0.0

    def submit(self, task: Task) -> Future:
        if self._seconds_used >= HEAD_START_SECONDS:
            self._pool = self._pool or self._start_pool()
            return self._pool.submit(task)
        future: Future = Future()
        started = time.process_time()
        try:
            with self._libraries.limit(limits=1):  # as in a worker, for the same results
                future.set_result(task(self._prepared))
        except Exception as error:
            future.set_exception(error)
        self._seconds_used += time.process_time() - started
        return future


@contextmanager
def head_start(market: Market, pool: AbstractContextManager[Pool]) -> Iterator[HeadStart]:
    """`pool` is entered only if it is needed."""
    with ExitStack() as stack:
        yield HeadStart(market, lambda: stack.enter_context(pool))

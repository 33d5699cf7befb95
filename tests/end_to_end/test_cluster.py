import socket
import time

import pytest

from coinassay.errors import CoinassayError, InputError
from coinassay.search.workers import open_workers
from coinassay.workflows.run import run
from tests.faults import FITS, results, wait_until
from tests.loopback_cluster import LoopbackCluster
from tests.search.stand_ins import MARKET, describe

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster(tmp_path):
    with LoopbackCluster(tmp_path) as started:
        yield started


def test_a_run_whose_only_worker_is_killed_halfway_equals_the_local_run(
    cluster, job, undisturbed, tmp_path
):
    first = cluster.add_worker()

    def replace_the_worker(done, planned):
        if done >= FITS // 2 + 2 and first.poll() is None:
            time.sleep(0.02)  # into the next fit
            first.kill()
            first.wait()
            cluster.add_worker()

    run(job, tmp_path / "run", scheduler=cluster.address, progress=replace_the_worker)
    assert first.returncode == -9
    assert results(tmp_path / "run") == undisturbed


def test_workers_that_differ_are_refused(cluster, tmp_path, request, caplog):
    older = tmp_path / "older" / "coinassay-0.0.1.dist-info"
    older.mkdir(parents=True)
    (older / "METADATA").write_text("Name: coinassay\nVersion: 0.0.1\n")
    root = str(request.config.rootpath)

    with open_workers(MARKET, tmp_path, scheduler=cluster.address) as workers:
        answer = workers.submit(describe)
        stranger = cluster.add_worker(PYTHONPATH=f"{older.parent}:{root}")
        wait_until(lambda: stranger.poll() is not None)
        assert "coinassay 0.0.1 instead of" in caplog.text
        assert not answer.done()
        proper = cluster.add_worker(PYTHONPATH=root)
        assert answer.result(timeout=120)["pid"] == proper.pid

    cluster.add_worker(threads=2)
    with distributed.Client(cluster.address) as client:
        wait_until(lambda: 2 in client.nthreads().values())
    with (
        pytest.raises(InputError, match="--nthreads 1"),
        open_workers(MARKET, tmp_path, scheduler=cluster.address),
    ):
        pass


def test_a_lost_or_absent_scheduler_is_named(cluster, tmp_path):
    with pytest.importorskip("dask").config.set({"distributed.comm.timeouts.connect": "2s"}):
        with open_workers(MARKET, tmp_path, scheduler=cluster.address) as workers:
            answer = workers.submit(describe)
            cluster.scheduler.kill()
            with pytest.raises(CoinassayError, match="Lost the connection"):
                answer.result(timeout=60)
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
            with (
                pytest.raises(InputError, match="Cannot reach"),
                open_workers(MARKET, tmp_path, scheduler=address),
            ):
                pass

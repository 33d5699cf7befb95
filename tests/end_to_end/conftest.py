import pytest

from tests.faults import results, write_job
from tests.small_run import run_here


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """The config of a small search."""
    return write_job(tmp_path_factory.mktemp("job"))


@pytest.fixture(scope="session")
def undisturbed(job):
    """Its results when every fit runs in this one process, in order."""
    return results(run_here(job, job.parent / "undisturbed").path)

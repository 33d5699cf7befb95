import shutil

import pytest

from tests.small_run import run_here, small_config


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A small finished run, to read only."""
    folder = tmp_path_factory.mktemp("finished")
    return run_here(small_config(folder), folder / "run")


@pytest.fixture
def copied(finished, tmp_path):
    """The path of a copy of that run, to change."""
    return shutil.copytree(finished.path, tmp_path / "run")

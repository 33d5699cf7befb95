import pytest

from coinassay.data import write_candles
from coinassay.data.generated import generate_market
from coinassay.workflows.reproduce import reproduce
from tests.small_run import runs_here


@pytest.fixture(scope="package")
def tiny():
    """Overrides that fit the paper's configs to the generated candles."""
    return [
        "data.symbols=",
        "data.train=[2020-01-03, 2020-01-05]",
        "data.test=[2020-01-05, 2020-01-11]",
        "search.trials=2",
        "search.steps=100",
        "search.space.width=[8]",
        "search.space.learning_rate=[0.03]",
    ]


@pytest.fixture(scope="package")
def candles(tmp_path_factory):
    """Ten days of two coins. Beside them, a CVIX that is high on 7 January alone, and an index."""
    folder = tmp_path_factory.mktemp("paper")
    write_candles(generate_market("drift", bars=2880, coins=2), folder / "candles")
    cvix = "".join(f"2020-01-{day:02},{120 if day == 7 else 60}\n" for day in range(1, 12))
    (folder / "cvi.csv").write_text(f"Date,Price\n{cvix}")
    index = {4: 999, 5: 200, 8: 100, 10: 150, 11: 999}
    (folder / "sp_bdm.csv").write_text(
        "Date,Index\n" + "".join(f"2020-01-{day:02},{level}\n" for day, level in index.items())
    )
    return folder / "candles"


@pytest.fixture(scope="package")
def reproduce_here():
    """`reproduce` in this process, without each run's own report."""

    def call(*arguments, pool=None, **options):
        with runs_here(pool):
            return reproduce(*arguments, **options)

    return call


@pytest.fixture(scope="package")
def out(candles):
    return candles.parent / "out"


@pytest.fixture(scope="package")
def finished(candles, out, tiny, reproduce_here):
    return reproduce_here(candles, out, overrides=tiny)

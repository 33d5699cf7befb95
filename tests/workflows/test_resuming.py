import errno
import json
import shutil
from itertools import count
from unittest.mock import Mock, patch

import optuna
import pandas as pd
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from coinassay.config import Config
from coinassay.envs import MarketSettings
from coinassay.errors import CoinassayError, InputError, RejectedError
from coinassay.runs import Fit, FitKey, Manifest, Run, claim
from coinassay.search.journal import write_journal
from coinassay.workflows.gate import gate
from coinassay.workflows.status import seconds_per_fit, status
from tests.faults import killed_at
from tests.small_run import InProcess, contents, run_here, small_candles, small_config

RESULTS = ("matrix.parquet", "matrix_calendar.parquet", "verdict.json", "summary.json")


def results(folder):
    return [(folder / name).read_bytes() for name in RESULTS]


def test_a_moved_run_with_moved_candles_repeats_no_fit(finished, copied, tmp_path):
    workers = InProcess()
    run = run_here(small_config(tmp_path), copied, workers)
    assert workers.tasks == []
    assert results(copied) == results(finished.path)
    assert Run.open(copied).config.data.path == run.config.data.path == tmp_path / "candles"


def test_a_new_setting_with_a_default_repeats_no_fit(finished, copied):
    class LaterSettings(MarketSettings):
        new_cost: float = 0.0

    class LaterConfig(Config):
        market: LaterSettings = LaterSettings()

    class LaterManifest(Manifest):
        config: LaterConfig

    later = LaterManifest.model_validate_json((copied / "manifest.json").read_bytes())
    assert later.config.market.new_cost == 0
    assert later.basis == finished.fit(FitKey(0, 0)).basis


def test_only_damaged_fits_are_repeated(finished, copied):
    cut, flipped, emptied = FitKey(0, 1), FitKey(1, 0), FitKey(2, 2)
    content = cut.path(copied).read_bytes()
    cut.path(copied).write_bytes(content[:-30])
    flipped.path(copied).write_bytes(content[:900] + bytes([content[900] ^ 1]) + content[901:])
    emptied.path(copied).write_bytes(b"")
    for name in ("proposals.json", "matrix.parquet", "verdict.json", "agent/agent.json"):
        (copied / name).write_bytes(b"[{")
    weights = min(copied.glob("fits/*/agent_*/weights.safetensors"))
    weights.write_bytes(weights.read_bytes()[:-8] + bytes(8))
    workers = InProcess()
    run_here(finished.config, copied, workers)
    *validations, retraining = workers.tasks
    assert [task.key for task in validations] == [cut, flipped, emptied]
    assert retraining.rows == finished.manifest.train
    assert results(copied) == results(finished.path)


def test_a_flipped_bit_in_any_header_of_a_fit_is_harmless_or_caught(finished, tmp_path):
    path = tmp_path / "fit.npz"
    content, whole = FitKey(0, 0).path(finished.path).read_bytes(), finished.fit(FitKey(0, 0))
    for position in (*range(200), *range(-200, 0)):
        for bit in (1, 8):
            damaged = bytearray(content)
            damaged[position] ^= bit
            path.write_bytes(damaged)
            fit = Fit.load(path)
            assert fit is None or fit.returns.tobytes() == whole.returns.tobytes()


def test_a_full_disk_loses_only_the_fit_being_written(finished, tmp_path, monkeypatch):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_the_disk(done, planned):
        if done == 4:
            patched.setattr("os.fsync", no_space)

    with monkeypatch.context() as patched, pytest.raises(CoinassayError, match="No space left"):
        run_here(finished.config, tmp_path, progress=fill_the_disk)
    workers = InProcess()
    run_here(finished.config, tmp_path, workers)
    assert len(workers.tasks) == 9 + 4 + 3 - 4
    assert results(tmp_path) == results(finished.path)


@pytest.mark.parametrize("writer", ["_write_tables", "input_hashes", "record_probe"])
def test_a_failure_in_the_background_does_not_use_up_the_test_period(tmp_path, writer):
    failing = Mock(side_effect=OSError(errno.ENOSPC, "No space left on device"))
    if writer == "record_probe":
        failing = Mock(return_value=Mock(save=failing))
    with (
        patch(f"coinassay.search.conclusion.{writer}", failing),
        patch("coinassay.search.conclusion.trade_test_period") as opening,
        pytest.raises(CoinassayError, match="No space left"),
    ):
        run_here(small_config(tmp_path, "search.trials=1", "search.seeds=0"), tmp_path / "run")
    opening.assert_not_called()


@pytest.mark.parametrize("sampler", ["random", "tpe"])
def test_extending_a_run_equals_the_longer_run(tmp_path, sampler):
    common = [f"search.sampler={sampler}", "search.batch_trials=2", "cv.method=walk_forward"]
    common += ["search.space.tau={low=0.1,high=0.9}"]
    run_here(small_config(tmp_path, *common), tmp_path / "extended")
    longer, workers = small_config(tmp_path, *common, "search.trials=6"), InProcess()
    run_here(longer, tmp_path / "extended", workers)
    run_here(longer, tmp_path / "straight")
    assert results(tmp_path / "extended")[:2] == results(tmp_path / "straight")[:2]
    assert Run.open(tmp_path / "extended").history.earlier_runs >= 1
    keys = [task.key for task in workers.tasks if hasattr(task, "key")]
    assert [key.trial for key in keys if not key.repeat] == [3, 4, 5]


def test_the_old_result_stands_through_an_extension_that_is_given_up(finished, copied, tmp_path):
    def interrupt(done, planned):
        if done == 12:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_here(small_config(tmp_path, "search.trials=5"), copied, progress=interrupt)
    assert str(status(copied)).startswith("Stopped: 12 of 22 fits.")
    assert gate(copied) == finished.verdict
    workers = InProcess()
    run_here(small_config(tmp_path), copied, workers)
    assert (workers.tasks, status(copied).state) == ([], "finished")
    assert results(copied) == results(finished.path)


def test_an_extension_killed_at_any_write_leaves_one_whole_verdict(tmp_path):
    quick = ("cv.method=walk_forward", "search.seeds=0", "verdict.blocks=4")
    old = run_here(small_config(tmp_path, *quick, "search.trials=1"), tmp_path / "old")
    longer, attempts = small_config(tmp_path, *quick, "search.trials=2"), []
    for step in count():
        folder = shutil.copytree(old.path, tmp_path / str(step) / "run")
        with killed_at(step) as struck:
            run_here(longer, folder)
        attempts.append(gate(folder).attempts)
        if not struck:
            break
    assert attempts == sorted(attempts)
    assert min(attempts.count(1), attempts.count(2)) > 10
    halfway = run_here(longer, tmp_path / str(step - 5) / "run")
    assert results(halfway.path) == results(folder)


def test_an_extension_keeps_the_notes_in_the_journal(copied, tmp_path):
    def study():
        storage = JournalStorage(JournalFileBackend(str(copied / "study.journal")))
        return optuna.load_study(study_name="coinassay", storage=storage)

    write_journal(Run.open(copied))
    study().set_user_attr("note", "try a lower fee")
    write_journal(run_here(small_config(tmp_path, "search.trials=4"), copied))
    assert (study().user_attrs, len(study().trials)) == ({"note": "try a lower fee"}, 4)


def edit_fee(folder):
    manifest = folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"fee": 0.003', '"fee": 0.005'))


def resave(change):
    def tamper(folder):
        change(pd.read_parquet(folder / "backtest.parquet")).to_parquet(folder / "backtest.parquet")

    return tamper


@pytest.mark.parametrize(
    "tamper",
    [edit_fee, resave(lambda table: table * 2), resave(lambda table: table.add_prefix("my_"))],
)
def test_gate_refuses_results_that_changed_after_the_verdict(copied, tamper):
    tamper(copied)
    with pytest.raises(RejectedError, match="has changed since the verdict"):
        gate(copied)


def test_fits_are_never_counted_under_an_edited_manifest(copied, tmp_path):
    edit_fee(copied)
    workers = InProcess()
    run_here(small_config(tmp_path, "market.fee=0.005"), copied, workers)
    assert len(workers.tasks) == 16


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("seed=1", "seed was 0 and is now 1"),
        ("market.fee=0.001", "market.fee was 0.003 and is now 0.001"),
        ("search.trials=2", "cannot be lowered"),
        ("search.space.width=[4,8]", r"search.space.width was unset and is now \[4, 8\]"),
        ("verdict.alpha=0.5", "verdict.alpha was 0.1"),
    ],
)
def test_a_changed_setting_is_refused_by_name(copied, tmp_path, override, named):
    before = contents(copied)
    with pytest.raises(InputError, match=named):
        run_here(small_config(tmp_path, override), copied)
    assert contents(copied) == before


def test_changed_candles_are_refused(copied, tmp_path):
    candles = small_candles()
    candles.volume[500, 1] += 1
    with pytest.raises(InputError, match=r"the candles in .* differ"):
        run_here(small_config(tmp_path, candles=candles), copied)


def test_an_input_file_may_move_but_not_change(tmp_path):
    def config(name, value):
        (tmp_path / name).write_text(f"date,close\n2019-12-30,50\n2019-12-31,{value}\n")
        return small_config(tmp_path, f"market.risk_path={tmp_path / name}", "search.seeds=0")

    run_here(config("risk.csv", 60), tmp_path / "run")
    moved = run_here(config("moved.csv", 60), tmp_path / "run")
    assert moved.agent.settings.risk_path == tmp_path / "moved.csv"
    with pytest.raises(InputError, match=r"market\.risk_path has changed"):
        run_here(config("moved.csv", 99), tmp_path / "run")


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_a_folder_of_other_files_is_left_alone(finished, tmp_path, name):
    (tmp_path / name).write_text("{}")
    for out in (tmp_path, tmp_path / name):
        with pytest.raises(InputError, match=r"not a run|not a coinassay|is a file"):
            run_here(finished.config, out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}"]


def test_a_newer_format_is_refused(finished, copied):
    (copied / "manifest.json").write_text(json.dumps({"format_version": 99}))
    for use in (status, lambda folder: run_here(finished.config, folder)):
        with pytest.raises(InputError, match="newer coinassay"):
            use(copied)


def test_a_second_run_is_refused_while_status_still_answers(finished, copied):
    assert status(copied).state == "finished"
    (copied / "verdict.json").unlink()
    shutil.rmtree(copied / "fits" / "trial_002")
    with claim(copied, finished.manifest):
        found = status(copied)
        with pytest.raises(InputError, match="Another `coinassay run`"):
            run_here(finished.config, copied)
    assert (found.state, found.fits_done, found.fits_planned) == ("running", 6, 16)
    assert status(copied).state == "stopped"


def test_the_pace_leaves_out_an_interruption():
    assert seconds_per_fit([0, 2, 4, 6, 5000, 5002, 5004]) == 2
    assert seconds_per_fit([0, 2]) is None

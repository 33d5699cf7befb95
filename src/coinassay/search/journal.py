"""A finished search as an Optuna journal, which optuna-dashboard and `load_study` can open."""

from pathlib import Path
from tempfile import TemporaryDirectory

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import TrialState, create_trial

from coinassay.config.search import Interval
from coinassay.files import atomic_write
from coinassay.runs import Activity, Run
from coinassay.runs.folder import JOURNAL
from coinassay.search.sampling import distribution, quiet_study

STUDY_NAME = "coinassay"


def write_journal(run: Run) -> None:
    """Write the journal if the run has none. One that exists may hold the dashboard's notes."""
    if (run.path / JOURNAL).exists():
        return
    with TemporaryDirectory() as folder:
        draft = str(Path(folder) / JOURNAL)
        # The default lock is a symbolic link, which Windows allows only to administrators.
        storage = JournalStorage(JournalFileBackend(draft, JournalFileOpenLock(draft)))
        quiet_study(storage, STUDY_NAME).add_trials(_trials(run))
        with atomic_write(run.path / JOURNAL) as file:
            file.write(Path(draft).read_bytes())


def _trials(run: Run) -> list[optuna.trial.FrozenTrial]:
    distributions = {
        name: distribution(each) if isinstance(each, Interval) else CategoricalDistribution(each)
        for name, each in run.config.search.space.items()
    }
    return [
        create_trial(
            state=TrialState.FAIL if row["error"] else TrialState.COMPLETE,
            value=None if row["error"] else row["score"],
            params=values,
            distributions=distributions,
            user_attrs={
                name: row[name] for name in (["error"] if row["error"] else Activity.model_fields)
            },
        )
        for values, row in zip(run.proposals(), run.trials.to_dict("records"), strict=True)
    ]

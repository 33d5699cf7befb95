"""Train the paper's selected settings (its Table 2) at full width. The same command resumes."""

import argparse
from pathlib import Path

from coinassay.cli.display import watching
from coinassay.workflows.reproduce.selected import plan_selected, train_selected

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--seeds", type=int, default=5)
parser.add_argument("--workers", type=int)
parser.add_argument("--set", action="append", default=[], dest="overrides")
options = parser.parse_args()
study, fits = plan_selected(options.data, options.seeds, options.overrides)
with watching() as progress:
    train_selected(study, fits, options.out, options.workers, progress)

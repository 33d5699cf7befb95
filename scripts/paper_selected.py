"""Train the paper's selected settings (its Table 2) at full width, and test each seed.

The same command resumes. The tables are made from the saved agents.
"""

import argparse
from pathlib import Path

from coinassay.cli.display import watching
from coinassay.errors import CoinassayError
from coinassay.report.paper.document import save_tables
from coinassay.report.paper.tables import selected_seeds
from coinassay.workflows.reproduce.benchmarks import RISK_FILE, series_file
from coinassay.workflows.reproduce.selected import measure_selected, plan_selected, train_selected
from coinassay.workflows.reproduce.studies import describe_scale


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the paper's candles")
    parser.add_argument("--out", type=Path, required=True, help="for the agents and the tables")
    parser.add_argument("--risk", type=Path, help="CVIX; by default cvi.csv beside the candles")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    parser.add_argument("--no-training", action="store_true", help="test the fits that have ended")
    options = parser.parse_args()
    try:
        with watching() as progress:
            study, fits = plan_selected(options.data, options.seeds, options.set)
            risk = series_file(options.risk, RISK_FILE, study)
            if not options.no_training:
                train_selected(study, fits, options.out, options.workers, progress)
            measured = measure_selected(study, fits, options.out, risk)
    except CoinassayError as error:
        parser.exit(error.exit_code, f"Error: {error}\n")
    tables = selected_seeds(measured, describe_scale("paper", options.set))
    print(*save_tables(tables, options.out), sep="\n\n")


if __name__ == "__main__":
    main()

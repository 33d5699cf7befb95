"""The paper's five studies: their configs at each scale, and running them."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

from coinassay.config import Config, load_config
from coinassay.errors import InputError
from coinassay.runs import Run
from coinassay.search.driver import Progress
from coinassay.workflows.run import run

CONFIGS = Path(__file__).with_name("configs")
STUDIES = {"PPO WF": "ppo_wf", "PPO KCV": "ppo_kcv", "PPO": "ppo", "TD3": "td3", "SAC": "sac"}
"""Each study's name in the paper, and the name of its config and its run folder."""
SCALES = {"laptop": ["search.space.width=[64, 128, 256]"], "paper": []}

logger = logging.getLogger(__name__)


def study_configs(
    data: str | Path, scale: str = "laptop", overrides: Iterable[str] = ()
) -> dict[str, Config]:
    """Each study's settings, by its name in the paper."""
    if scale not in SCALES:
        raise InputError(f"There is no scale {scale!r}. Use {' or '.join(SCALES)}.")
    changes = [f"data.path={data}", *SCALES[scale], *overrides]
    return {name: load_config(CONFIGS / f"{stem}.toml", changes) for name, stem in STUDIES.items()}


def run_studies(
    configs: Mapping[str, Config],
    out: Path,
    workers: int | None = None,
    progress: Progress | None = None,
) -> dict[str, Run]:
    """Run or resume each study in a folder of its own under `out`."""
    runs = {}
    for number, (name, config) in enumerate(configs.items(), start=1):
        logger.info("Study %d of %d: %s.", number, len(configs), name)
        runs[name] = run(config, out / STUDIES[name], workers=workers, progress=progress)
    return runs

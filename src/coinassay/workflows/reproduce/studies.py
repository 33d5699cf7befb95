"""The paper's five studies: their configs at each scale, and running them."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from coinassay.config import Config, load_config
from coinassay.errors import InputError
from coinassay.report.paper.results import Scale
from coinassay.runs import Run
from coinassay.search.driver import Progress
from coinassay.workflows.run import run

CONFIGS = Path(__file__).with_name("configs")
STUDIES = {"PPO WF": "ppo_wf", "PPO KCV": "ppo_kcv", "PPO": "ppo", "TD3": "td3", "SAC": "sac"}
"""Each study's name in the paper, and the name of its config and its run folder."""
LAPTOP_WIDTHS = [64, 128, 256]
SCALES = {"laptop": [f"search.space.width={LAPTOP_WIDTHS}"], "paper": []}

logger = logging.getLogger(__name__)


def study_configs(
    data: str | Path, scale: str = "laptop", overrides: Iterable[str] = ()
) -> dict[str, Config]:
    """Each study's settings, by its name in the paper."""
    if scale not in SCALES:
        raise InputError(f"There is no scale {scale!r}. Use {' or '.join(SCALES)}.")
    changes = [f"data.path={data}", *SCALES[scale], *overrides]
    return {name: load_config(CONFIGS / f"{stem}.toml", changes) for name, stem in STUDIES.items()}


def describe_scale(scale: str, overrides: Sequence[str] = ()) -> Scale:
    """What to say on every table about the settings."""
    label, note = f"{scale} scale", "Paper scale: the published widths."
    if scale == "laptop":
        widths = ", ".join(map(str, LAPTOP_WIDTHS))
        note = f"Laptop scale: widths of {widths}, narrower than the paper's."
    if overrides:
        return Scale(f"{label}, altered", f"{note} Altered by {'; '.join(overrides)}.")
    return Scale(label, note)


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

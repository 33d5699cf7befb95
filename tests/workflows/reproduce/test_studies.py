import math
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest

from coinassay.agents import AgentSettings, equal_weight, train
from coinassay.agents.learning.off_policy import TD3
from coinassay.config import load_config
from coinassay.data.features.builtin import PAPER_FEATURES
from coinassay.envs import backtest
from coinassay.errors import InputError
from coinassay.report.paper.results import Results
from coinassay.report.paper.tables import outcomes
from coinassay.runs.manifest import flatten
from coinassay.workflows.reproduce import estimate_cost
from coinassay.workflows.reproduce.benchmarks import in_test_period
from coinassay.workflows.reproduce.cost import Cost, samples
from coinassay.workflows.reproduce.studies import STUDIES, describe_scale, study_configs
from coinassay.search.study import prepare


def differences(first, second):
    one, other = (dict(flatten(config.model_dump())) for config in (first, second))
    return {name for name in one if one[name] != other[name]}


def test_the_paper_scale_is_the_papers_design():
    configs = study_configs("candles", "paper")
    splits = {name: config.cv.splitter().get_n_splits() for name, config in configs.items()}
    assert splits == {"PPO WF": 1, "PPO KCV": 5, "PPO": 10, "TD3": 10, "SAC": 10}
    for name, config in configs.items():
        assert config.agent.algorithm == name[:3].lower()
        assert config.features.names == PAPER_FEATURES
        assert config.search.trials == 50
        assert math.prod(map(len, config.search.space.values())) == 2700
        rollouts = config.search.space["rollout_size"]
        assert not any(size % config.agent.environments for size in rollouts)


def test_studies_differ_only_in_their_algorithm_or_their_splits():
    configs = study_configs("candles", "paper")
    for name, section in {"PPO WF": "cv", "PPO KCV": "cv", "TD3": "agent", "SAC": "agent"}.items():
        changed = differences(configs["PPO"], configs[name])
        assert {setting.split(".")[0] for setting in changed} == {section}


def test_the_laptop_scale_changes_only_the_widths():
    paper = study_configs("candles", "paper")
    for name, config in study_configs("candles", "laptop").items():
        assert differences(config, paper[name]) == {"search.space.width"}
        assert config.search.space["width"] == [64, 128, 256]


def test_the_repository_shows_the_configs_that_ship():
    folder = Path(__file__).parents[3] / "configs" / "paper"
    for name, config in study_configs("candles", "paper").items():
        assert load_config(folder / f"{STUDIES[name]}.toml", ["data.path=candles"]) == config


def test_an_unknown_scale_is_refused():
    with pytest.raises(InputError, match="laptop or paper"):
        study_configs("candles", "desktop")


def test_the_benchmarks_match_the_papers_data(shared_data):
    study = prepare(study_configs(shared_data / "binance-5m-2022")["PPO"])
    manifest = study.manifest
    assert (len(manifest.train), len(manifest.test)) == (25_056, 16_704)
    (equal,) = backtest(equal_weight(manifest.config.market), study.market, [manifest.test])
    results = Results(
        scale=describe_scale("paper"),
        published_grid={},
        runs={},
        returns=pd.DataFrame({"Equal weight": equal.returns}),
        ruled_returns=None,
        risk=None,
        index=in_test_period(shared_data / "sp_bdm.csv", study),
    )
    table = str(outcomes(results))
    assert "BDM | -50.78% | -50.78% | 5.81e-02 | 5.51e-02 |" in table
    assert "Equal weight | -47.78% | -49.27% | 4.19e-03 | 4.21e-03 |" in table


def test_the_cost_counts_every_fit_and_grows_with_the_width(tmp_path):
    laptop, paper = (
        estimate_cost("none", tmp_path / "out", scale) for scale in ("laptop", "paper")
    )
    assert laptop.fits == paper.fits == 50 * (1 + 5 + 10 + 10 + 10)
    assert paper.cpu_seconds > 5 * laptop.cpu_seconds
    assert not any(tmp_path.iterdir())
    assert "3.0 hours of CPU, or 90 minutes on 2 cores" in str(Cost(1800, 3 * 3600, 2))


def test_the_cost_knows_how_much_a_fit_samples(candles, tiny):
    assert samples(AgentSettings(network="joint", steps=900, rollout_size=400, epochs=16)) == 19_200
    config = study_configs(candles, overrides=[*tiny, "search.steps=250"])["TD3"]
    study, recipe = prepare(config), config.recipe({"rollout_size": 100, "batch_size": 50})
    with patch.object(TD3, "update", autospec=True, side_effect=TD3.update) as sample:
        train(study.market, [study.manifest.train], recipe, seed=0)
    assert samples(recipe.agent) == 50 * sample.call_count == 100 + 200 + 300

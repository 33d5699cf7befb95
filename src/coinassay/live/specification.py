"""What a program in another language needs to feed the ONNX graph and read its actions."""

from datetime import timedelta
from typing import Any

from pydantic import BaseModel, ConfigDict

from coinassay.agents import Agent
from coinassay.envs.observation import FEATURE_LIMIT

FORMAT_VERSION = 1


class Input(BaseModel):
    """One number of the observation: `(feature of coin − centre) / spread`, or 0 if spread is."""

    feature: str
    coin: str | None = None
    centre: float = 0.0
    spread: float = 1.0
    limit: float | None = None
    """The result is clipped to ± this."""


class Specification(BaseModel):
    """The contents of `specification.json`."""

    model_config = ConfigDict(ser_json_timedelta="float")

    format_version: int = FORMAT_VERSION
    agent_hash: str
    symbols: tuple[str, ...]
    """In the order of the actions."""
    bar: timedelta
    """In seconds."""
    history_bars: int
    observation: list[Input]
    features: dict[str, Any]
    market: dict[str, Any]
    siblings: dict[str, int]
    file_hashes: dict[str, str]


def observation_inputs(agent: Agent) -> list[Input]:
    """The layout of `coinassay.envs.observation`, with the frozen scaler filled in."""
    scaler, symbols, settings = agent.scaler, agent.symbols, agent.settings
    paper = settings.state == "paper"
    inputs = [Input(feature="cash_per_initial_cash" if paper else "cash_per_equity")]
    for coin, symbol in enumerate(symbols):
        if paper:
            price = scaler.prices[coin]
            inputs += [
                Input(feature="coins_per_initial_cash", coin=symbol, spread=price and 1 / price),
                Input(feature="close", coin=symbol, spread=price),
            ]
        else:
            limit = settings.weight_limit(len(symbols))
            inputs.append(Input(feature="value_per_equity", coin=symbol, spread=limit))
        inputs += [
            Input(
                feature=agent.recipe.features.columns[column],
                coin=symbols[scaler.sources[coin, k]],
                centre=scaler.centre[coin, k],
                spread=scaler.spread[coin, k],
                limit=FEATURE_LIMIT,
            )
            for k, column in enumerate(scaler.columns)
        ]
    return inputs

"""Policies that trade: PPO, TD3 and SAC agents, and baselines. Only training loads torch."""

from coinassay.agents.agent import Agent
from coinassay.agents.baselines import cash, equal_weight, passive
from coinassay.agents.settings import AgentSettings, Recipe, default_space
from coinassay.agents.training import train

__all__ = [
    "Agent",
    "AgentSettings",
    "Recipe",
    "cash",
    "default_space",
    "equal_weight",
    "passive",
    "train",
]

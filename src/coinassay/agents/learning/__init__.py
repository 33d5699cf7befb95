"""Training with stable-baselines3: the only part of the package that imports torch."""

from coinassay.agents.learning.models import learn, working_dtype

__all__ = ["learn", "working_dtype"]

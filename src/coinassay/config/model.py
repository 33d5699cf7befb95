"""The whole config, made of the sections that each package defines."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import Field, ValidationError, ValidationInfo, field_validator
from pydantic_core import ErrorDetails

from coinassay.agents import AgentSettings, Recipe, default_space
from coinassay.config.search import Dimension, Interval, SearchSettings
from coinassay.cv import CvSettings
from coinassay.data import DataSettings
from coinassay.data.features import FeatureSettings
from coinassay.envs import MarketSettings
from coinassay.errors import InputError
from coinassay.pbo import VerdictSettings
from coinassay.settings import Settings


class Config(Settings):
    """Everything that decides a run's results."""

    seed: int = Field(0, ge=0)
    """Every random choice in a run derives from this."""

    data: DataSettings
    features: FeatureSettings = FeatureSettings()
    market: MarketSettings = MarketSettings()
    agent: AgentSettings = AgentSettings()
    cv: CvSettings = CvSettings()
    search: SearchSettings = Field(SearchSettings(), validate_default=True)
    verdict: VerdictSettings = VerdictSettings()

    @field_validator("search")
    @classmethod
    def _resolve_space(cls, search: SearchSettings, info: ValidationInfo) -> SearchSettings:
        agent = info.data.get("agent")
        if agent is None:  # its own error is reported
            return search
        space: dict[str, Any] = dict(search.space) or {
            name: values
            for name, values in default_space(agent.algorithm).items()
            if name not in agent.model_fields_set
        }
        if search.steps is not None:
            _checked(agent, "steps", search.steps)
            space.pop("steps", None)
        space = {name: _checked_dimension(agent, name, space[name]) for name in sorted(space)}
        search = SearchSettings.model_validate(dict(search) | {"space": space})
        if search.distinct_trials < 2:
            raise InputError(
                "The space holds one configuration, and PBO compares at least two. "
                "Give a setting in [search.space] more values."
            )
        return search

    def recipe(self, values: Mapping[str, Any]) -> Recipe:
        """What a trial trains: `[agent]` with the values drawn from the space laid over it."""
        steps = {} if self.search.steps is None else {"steps": self.search.steps}
        return Recipe(
            features=self.features,
            market=self.market,
            agent=_overlaid(self.agent, {**values, **steps}),
        )


def plain_message(error: ErrorDetails) -> str:
    """Pydantic's message as a sentence, without its prefix."""
    return error["msg"].removeprefix("Value error, ").rstrip(".") + "."


def _overlaid(agent: AgentSettings, values: Mapping[str, Any]) -> AgentSettings:
    try:
        return AgentSettings.model_validate({**dict(agent), **values})
    except ValidationError as error:
        tried = ", ".join(f"{name} = {value!r}" for name, value in values.items())
        raise InputError(f"Cannot try {tried}: {plain_message(error.errors()[0])}") from error


def _checked(agent: AgentSettings, name: str, value: Any) -> Any:
    """The value as `[agent]` would hold it, so that 64 and "64" are one choice."""
    return _overlaid(agent, {name: value}).model_dump(mode="json")[name]


def _checked_dimension(agent: AgentSettings, name: str, dimension: Dimension) -> Any:
    known = list(AgentSettings.model_fields)
    if name not in known:
        close = get_close_matches(name.lower(), known, n=1) or known
        raise InputError(
            f"The space names {name}, which is not an [agent] setting. "
            f"Did you mean {' or '.join(close)}?"
        )
    if isinstance(dimension, Interval):
        low, high = (_checked(agent, name, end) for end in (dimension.low, dimension.high))
        return {"low": low, "high": high, "log": dimension.log}
    return [_checked(agent, name, choice) for choice in dimension]

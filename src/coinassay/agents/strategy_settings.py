"""The [strategy] section: whose code is judged, and with which parameters."""

import inspect
import math
from collections.abc import Callable, Mapping
from datetime import date, time
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import ConfigDict, Field, ValidationError, model_validator

from coinassay.code import Code, Snapshot, blame
from coinassay.errors import InputError
from coinassay.settings import Settings

Kind = Literal["function", "class", "estimator", "algorithm"]
KIND_KEYS: tuple[Kind, ...] = ("function", "class", "estimator", "algorithm")
ALGORITHMS = dict.fromkeys(("A2C", "DDPG", "PPO", "SAC", "TD3"), "stable_baselines3")
ALGORITHMS |= dict.fromkeys(("ARS", "CrossQ", "RecurrentPPO", "TQC", "TRPO"), "sb3_contrib")
EXTRA = "pip install sb3-contrib scikit-learn skops"

Options = TypeVar("Options", bound=Settings)


class EstimatorOptions(Settings):
    """The keys of [strategy] that are ours, not the estimator's."""

    horizon_bars: int = Field(default=24, ge=1, le=100_000)
    """The estimator predicts the sum of a coin's returns over this many bars."""
    band: float = Field(default=1.0, ge=0)
    """A position changes when the predicted gain exceeds this many times the cost of the trade."""
    detrend: bool = True
    """Whether labels are less their mean, so that a past bull market is no reason to buy."""
    max_samples: int = Field(default=200_000, ge=10)
    """The most (bar, coin) samples in a fit. Beyond it, evenly spaced bars are used."""


class StockOptions(Settings):
    """The keys of [strategy] that are ours, not the algorithm's."""

    steps: int = Field(default=100_000, ge=1, le=1_000_000_000)
    """The transitions in a fit: the `total_timesteps` of `learn`."""
    network: Literal["shared", "joint"] = "shared"
    """One network applied to each coin in turn, or one that sees every coin."""
    environments: int = Field(default=16, ge=1, le=65_536)
    """Episodes that run side by side."""
    episode_steps: int = Field(default=512, ge=1)
    """The most steps in a training episode."""
    detrend: bool = True
    """As in [agent]: whether rewards leave out the coins' mean drift in the training bars."""
    reward: str | None = None
    """A function from a step's outcome to its reward."""
    callbacks: list[Any] = Field(default_factory=list)
    """Callback classes, or functions that return a callback."""


_OPTIONS: dict[str, type[Settings]] = {"estimator": EstimatorOptions, "algorithm": StockOptions}


class StrategySettings(Settings):
    """Your own strategy, in place of [agent]. Every other key is one of its parameters."""

    model_config = ConfigDict(extra="allow", validate_by_name=True, serialize_by_alias=True)

    path: Path | None = None
    """The Python file that defines the names below."""
    function: str | None = None
    """A function from candles to weights: its name in `path`, "module:name" or itself."""
    class_: str | None = Field(default=None, alias="class")
    """A class with `fit`, `weights`, `save` and `load`."""
    estimator: str | None = None
    """A scikit-learn-style regressor, such as "sklearn.linear_model:Ridge"."""
    algorithm: str | None = None
    """An algorithm of stable-baselines3 or sb3-contrib, such as "RecurrentPPO"."""
    code: Code = Field(default=Code(), repr=False)
    """The source text, which is filled in when the config is read. It then replaces `path`."""

    @model_validator(mode="before")
    @classmethod
    def _take_snapshot(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        values = {"class" if key == "class_" else key: value for key, value in given.items()}
        path, code = values.pop("path", None), values.pop("code", None)
        if code is not None:
            if path is not None or not isinstance(code, Code | Mapping):
                raise InputError("`path` cannot be searched, and `code` cannot be set.")
            return _plain(values, "strategy", _already_taken) | {"code": code}
        if not isinstance(path, str | Path | None):
            raise InputError(f"path = {path!r} must be the path of a Python file.")
        taken = Snapshot(path)
        return _plain(values, "strategy", taken.add) | {"code": taken.code()}

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if not self._named:
            raise InputError("Give one of `function`, `estimator`, `algorithm` or `class`.")
        if self.function and self.class_:
            raise InputError("`function` and `class` are both set. Remove one.")
        if self.kind in _OPTIONS:
            self.options(_OPTIONS[self.kind])
        return self

    @property
    def _named(self) -> dict[Kind, str]:
        names = (self.function, self.class_, self.estimator, self.algorithm)
        return {key: name for key, name in zip(KIND_KEYS, names, strict=True) if name}

    @property
    def kind(self) -> Kind:
        """The first of the four keys that is set: an estimator may have its own `algorithm`."""
        return next(iter(self._named))

    @property
    def fitted(self) -> bool:
        return self.kind != "function"

    @property
    def name(self) -> str:
        """The function, class, estimator or algorithm, as its author calls it."""
        return self._named[self.kind].rpartition(":")[2]

    @property
    def parameters(self) -> dict[str, Any]:
        """Every key but `path` and the one that picks the kind, as stored."""
        others = {key: name for key, name in self._named.items() if key != self.kind}
        return {**others, **(self.model_extra or {})}  # type: ignore[dict-item]

    def options(self, model: type[Options]) -> Options:
        """The parameters that coinassay reads itself."""
        values = {key: value for key, value in self.parameters.items() if key in model.model_fields}
        try:
            return model.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{first['loc'][0]} = {first['input']!r}: {first['msg']}.") from None

    def arguments(self) -> dict[str, Any]:
        """The parameters that the user's code receives, with references resolved."""
        ours = _OPTIONS[self.kind].model_fields if self.kind in _OPTIONS else {}
        return self.built({k: v for k, v in self.parameters.items() if k not in ours})

    def built(self, value: Any, key: str = "") -> Any:
        """Resolve each "module:name". A table with a `class` is a call, with its other keys."""
        if isinstance(value, list):
            return [self.built(entry, key) for entry in value]
        if isinstance(value, dict):
            table = {name: self.built(entry, name) for name, entry in value.items()}
            if "class" not in table:
                return table
            with blame(f"Creating {value['class']}"):
                return table.pop("class")(**table)
        if isinstance(value, str):
            is_code = key == "class" or (self.kind == "algorithm" and key.endswith(_CODE_KEYS))
            if is_code or self.code.names_something(value):
                return self.code.resolve(value)
        return value

    def target(self) -> Any:
        """The function, class, estimator or algorithm itself. This runs the user's code."""
        reference = self._named[self.kind]
        if self.kind == "algorithm" and ":" not in reference:
            known = {name.lower(): name for name in ALGORITHMS}
            if name := known.get(reference.lower().replace("_", "")):
                _require(ALGORITHMS[name])
                reference = f"{ALGORITHMS[name]}:{name}"
            elif not self.code.defines(reference):
                raise InputError(
                    f"{reference!r} is no algorithm for continuous actions. Choose one of "
                    f"{', '.join(ALGORITHMS)}, or a class of your own."
                )
        return self.code.resolve(reference)

    def check(self) -> None:
        """Refuse, before any training, code that does not load or take these parameters."""
        if self.kind == "estimator":
            _require("sklearn", "skops")
            self.new_estimator()
            return
        target, arguments = self.target(), self.arguments()
        if not callable(target):
            raise InputError(f"{self.name} is not a {self.kind}. Name one.")
        if self.kind == "function":
            _check_call(self.name, target, arguments, positional=1)
        elif self.kind == "class":
            _check_call(self.name, target, arguments)
            if missing := [m for m in ("fit", "weights", "save", "load") if not hasattr(target, m)]:
                raise InputError(f"{self.name} has no method {missing[0]}. Add it.")
        else:
            self._check_algorithm(target, arguments)

    def _check_algorithm(self, algorithm: Any, arguments: dict[str, Any]) -> None:
        if taken := arguments.keys() & {"env", "seed"}:
            raise InputError(
                f"The run sets {self.name}'s {taken.pop()}. Remove it from [strategy]."
            )
        if not hasattr(algorithm, "policy_aliases"):
            raise InputError(f"{self.name} is not a stable-baselines3 algorithm. Name one.")
        ours = list(StockOptions.model_fields)
        _check_call(self.name, algorithm, {"policy": None, "env": None} | arguments, also=ours)
        policy = self.policy_class()
        _check_call(policy.__name__, policy, arguments.get("policy_kwargs", {}), complete=False)
        options = self.options(StockOptions)
        if options.reward:
            _check_call(options.reward, self.code.resolve(options.reward), {}, positional=1)
        self.built(options.callbacks, "class")

    def policy_class(self) -> Any:
        """Of an algorithm: `policy`, or its first policy for flat observations."""
        aliases = self.target().policy_aliases
        name = self.parameters.get("policy") or next(iter(aliases))
        if name in aliases or ":" in name or self.code.defines(name):
            return aliases.get(name) or self.code.resolve(name)
        raise InputError(f"{self.name} has no policy {name!r}. It has: {', '.join(aliases)}.")

    def new_estimator(self) -> Any:
        """An unfitted estimator, from a class, a function that returns one, or an instance."""
        target, arguments = self.target(), self.arguments()
        ours = list(EstimatorOptions.model_fields)
        with blame(f"Creating {self.name}"):
            if isinstance(target, type) or (callable(target) and not hasattr(target, "fit")):
                _check_call(self.name, target, arguments, also=ours)
                estimator = target(**arguments)
            elif hasattr(target, "get_params"):
                _check_names(self.name, arguments, [*target.get_params(), *ours])
                estimator = self.code.resolve("sklearn.base:clone")(target).set_params(**arguments)
            else:
                estimator = None
        if not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
            raise InputError(
                f"{self.name} is not an estimator. Name a class with `fit` and `predict`, a "
                "function that returns such an object, or a scikit-learn pipeline."
            )
        return estimator


_CODE_KEYS = ("_class", "_fn")


def _require(*modules: str) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise InputError(f"This strategy needs {missing[0]}: {EXTRA}")


def _already_taken(value: Any, role: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"To search {role}, define its choices in `path` and list their names.")
    return value


def _plain(value: Any, key: str, refer: Callable[[Any, str], str]) -> Any:
    """The value as JSON will return it, with a reference in place of each piece of code."""
    if isinstance(value, Mapping):
        if not all(isinstance(name, str) for name in value):
            raise InputError(f"The keys of {key} must be text, to be stored with the run.")
        return {name: _plain(entry, name, refer) for name, entry in value.items()}
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return _plain(value.tolist(), key, refer)
    if isinstance(value, list | tuple | range):
        return [_plain(entry, key, refer) for entry in value]
    if isinstance(value, Path | date | time):
        return str(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{key} = {value} cannot be stored with the run. Give a finite number.")
    return value if isinstance(value, bool | int | float | None) else refer(value, key)


def _check_names(owner: str, given: Mapping[str, Any], known: list[str]) -> None:
    for name in given:
        if name not in known:
            close = get_close_matches(name, known, n=1)
            hint = (
                f"Did you mean {close[0]}?" if close else f"It takes: {', '.join(known) or 'none'}."
            )
            raise InputError(f"{owner} takes no parameter {name!r}. {hint}")


def _check_call(
    owner: str,
    function: Any,
    arguments: Mapping[str, Any],
    positional: int = 0,
    also: list[str] | None = None,
    complete: bool = True,
) -> None:
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        known = [parameter.name for parameter in parameters[positional:]]
        _check_names(owner, arguments, known + (also or []))
    try:
        (signature.bind if complete else signature.bind_partial)(*[None] * positional, **arguments)
    except TypeError as error:
        raise InputError(
            f"Cannot call {owner}{signature}: {error}. Set each of its parameters in [strategy] "
            "or [search.space]."
        ) from None

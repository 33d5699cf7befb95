"""A trained agent: it acts without torch, and is stored as safetensors and JSON."""

import hashlib
import json
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import safetensors.numpy
from numba import njit

from coinassay.agents.settings import Recipe
from coinassay.data.features import Scaler
from coinassay.envs import MarketSettings
from coinassay.envs.observation import split_by_coin
from coinassay.errors import InputError
from coinassay.files import atomic_write

FORMAT_VERSION = 1
DESCRIPTION_FILE = "agent.json"
WEIGHTS_FILE = "weights.safetensors"
LAYERS = ("hidden1", "hidden2", "output")
_SCALER_ARRAYS = [field.name for field in fields(Scaler) if field.name != "names"]


@dataclass(frozen=True, eq=False)
class Agent:
    """The deterministic actor, with everything needed to give it the inputs it learned on."""

    recipe: Recipe
    scaler: Scaler
    weights: dict[str, np.ndarray]  # "<layer>.weight" is (outputs, inputs); and "<layer>.bias"
    precision: str = "float32"  # of its training; it always acts in float32
    symbols: tuple[str, ...] = ()

    @property
    def settings(self) -> MarketSettings:
        return self.recipe.market

    def act(self, observations: np.ndarray) -> np.ndarray:
        """Map (portfolios, size) observations to (portfolios, coins) actions in [−1, 1]."""
        settings, coins = self.recipe.agent, len(self.scaler.prices)
        if settings.network == "shared":
            observations = split_by_coin(observations, coins)
        inputs = np.ascontiguousarray(observations, dtype=np.float32)
        if inputs.shape[1] + 1 != self._layers[0].shape[1]:  # compiled code checks no index
            raise InputError("These observations have another size than the agent learned on.")
        return _forward(inputs, self._layers, settings.algorithm != "ppo").reshape(-1, coins)

    @cached_property
    def _layers(self) -> tuple[np.ndarray, ...]:
        """Each is (outputs, inputs + 1), with the bias as its last column."""
        parts = ((self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]) for name in LAYERS)
        return tuple(np.column_stack(part).astype(np.float32, order="C") for part in parts)

    def named(self, symbols: tuple[str, ...]) -> "Agent":
        """The same agent, knowing which coins it trades."""
        return replace(self, symbols=tuple(symbols))

    def digest(self) -> str:
        """A SHA-256 of the two files that `save` writes."""
        return hashlib.sha256(b"".join(self._files().values())).hexdigest()

    def save(self, folder: Path | str) -> None:
        for name, contents in self._files().items():
            with atomic_write(Path(folder) / name) as file:
                file.write(contents)

    def _files(self) -> dict[str, bytes]:
        description = {
            "format_version": FORMAT_VERSION,
            "symbols": self.symbols,
            "precision": self.precision,
            "recipe": self.recipe.model_dump(mode="json"),
            "inputs": self.scaler.names,
            "scaler": {name: getattr(self.scaler, name).tolist() for name in _SCALER_ARRAYS},
        }
        return {
            WEIGHTS_FILE: safetensors.numpy.save(self.weights),
            DESCRIPTION_FILE: json.dumps(description, indent=1).encode(),
        }

    @classmethod
    def load(cls, folder: Path | str) -> "Agent":
        """Read an agent. Nothing is unpickled, and no code runs."""
        folder = Path(folder)
        try:
            description = json.loads((folder / DESCRIPTION_FILE).read_bytes())
            if description["format_version"] > FORMAT_VERSION:
                raise ValueError("a newer coinassay wrote it, so upgrade")
            blank = Scaler.blind(1)
            arrays = {
                name: np.array(description["scaler"][name], dtype=getattr(blank, name).dtype)
                for name in _SCALER_ARRAYS
            }
            agent = cls(
                recipe=Recipe.model_validate(description["recipe"]),
                scaler=Scaler(tuple(description["inputs"]), **arrays),
                weights=safetensors.numpy.load((folder / WEIGHTS_FILE).read_bytes()),
                precision=description["precision"],
                symbols=tuple(description["symbols"]),
            )
            if any(len(a) + 1 != b.shape[1] for a, b in pairwise(agent._layers)):
                raise ValueError("its layers do not fit one another")
        except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
            raise InputError(
                f"{folder} holds no readable agent ({error}). Give the `agent` folder of a "
                "finished run."
            ) from error
        return agent


@njit(cache=True, fastmath={"reassoc", "contract"})
def _forward(values: np.ndarray, layers: tuple[np.ndarray, ...], squash: bool) -> np.ndarray:
    """Unlike a matrix product, this gives a row the same action in a batch of any size."""
    for depth, layer in enumerate(layers):
        sums = np.empty((len(values), len(layer)), dtype=np.float32)
        hidden = depth + 1 < len(layers)
        for unit in range(len(layer)):
            for row in range(len(values)):
                total = layer[unit, -1]
                for source in range(values.shape[1]):
                    total += values[row, source] * layer[unit, source]
                sums[row, unit] = 0 if hidden and total < 0 else total  # lets NaN through
        values = sums
    return np.tanh(values) if squash else np.clip(values, np.float32(-1), np.float32(1))

"""Find out whether a crypto trading strategy has an edge or only fits its backtest.

The common names are here, and each loads its libraries when it is first used.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "agents": ("Agent", "Recipe", "train"),
    "config": ("Config", "load_config", "parse_config"),
    "data": ("Candles", "load_candles"),
    "data.generated": ("generate_market",),
    "envs": ("MarketSettings", "TradingEnv"),
    "errors": ("InputError", "RejectedError"),
    "live": ("Portfolio", "dry_run", "export", "load_trader"),
    "pbo": ("Verdict", "diagnose"),
    "runs": ("Run",),
    "workflows.backtest": ("backtest",),
    "workflows.controls": ("controls",),
    "workflows.gate": ("gate",),
    "workflows.retrain": ("retrain",),
    "workflows.run": ("run",),
    "workflows.status": ("status",),
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names}

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

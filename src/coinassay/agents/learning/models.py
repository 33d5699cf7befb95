"""From `AgentSettings` to a stable-baselines3 model, and running it."""

import math
import warnings
from typing import Any

import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from coinassay.agents.learning.network import Network
from coinassay.agents.learning.ppo import PPO
from coinassay.agents.learning.sac import SAC
from coinassay.agents.learning.td3 import TD3
from coinassay.agents.settings import AgentSettings
from coinassay.errors import InputError

MAX_REPLAY = 1_000_000
BFLOAT16_WIDTH = 128  # below this, each call costs about what it saves


def stock_arguments(settings: AgentSettings, environments: int, transitions: int) -> dict[str, Any]:
    """The settings that stable-baselines3's own constructors take."""
    rate = settings.learning_rate
    steps = max(1, round(min(settings.rollout_size, transitions) / environments))
    network = {"net_arch": [settings.width] * 2, "activation_fn": torch.nn.ReLU}
    arguments = {
        "learning_rate": LinearSchedule(rate, 0.0, 1.0) if settings.anneal else rate,
        "batch_size": settings.batch_size,
        "gamma": settings.gamma,
        "device": settings.device,
        "policy_kwargs": network,
    }
    if settings.algorithm == "ppo":
        steps = max(steps, 2)
        rollout = steps * environments
        return arguments | {
            "policy_kwargs": network | {"log_std_init": math.log(settings.exploration)},
            "n_steps": steps,
            "batch_size": min(settings.batch_size, rollout),
            "n_epochs": settings.epochs,
            "gae_lambda": settings.gae_lambda,
        }
    if settings.algorithm == "sac":
        arguments["ent_coef"] = f"auto_{settings.temperature}"
    return arguments | {
        "train_freq": steps,
        "buffer_size": (min(transitions, MAX_REPLAY) // environments + steps) * environments,
        "learning_starts": 0,
        "tau": settings.tau,
    }


def build_model(
    env: VecEnv, settings: AgentSettings, transitions: int, seed: int
) -> PPO | TD3 | SAC:
    """An untrained model whose actor starts by doing nothing."""
    if settings.device != "cpu":
        _check_gpu(settings.device)
    arguments = stock_arguments(settings, env.num_envs, transitions)
    arguments |= {"seed": seed, "dtype": working_dtype(settings)}
    if settings.algorithm != "ppo":
        arguments |= {"exploration": settings.exploration, "replay_ratio": settings.replay_ratio}
    with warnings.catch_warnings():
        # A last, shorter minibatch is harmless, and the paper's grid is full of them.
        warnings.filterwarnings("ignore", "You have specified a mini-batch size")
        warnings.filterwarnings("ignore", "You are trying to run PPO on the GPU")  # as was asked
        algorithm = {"ppo": PPO, "td3": TD3, "sac": SAC}[settings.algorithm]
        model = algorithm("MlpPolicy", env, **arguments)
    model.set_logger(Logger(None, []))  # the default one leaves a temporary folder per fit
    return model


def learn(env: VecEnv, settings: AgentSettings, transitions: int, seed: int) -> Network:
    """Train on one thread, so that the result is the same on any number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    # Adam's averages for dead units decay into denormal numbers, which are slow.
    torch.set_flush_denormal(True)
    try:
        with torch.inference_mode():
            model = build_model(env, settings, transitions, seed)
            model.learn(transitions, log_interval=None)  # type: ignore[arg-type]
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
    return model.actor_net


def _check_gpu(device: str) -> None:
    if not torch.cuda.is_available():
        raise InputError(
            f'agent.device is "{device}", and torch finds no GPU. Install a CUDA build of torch, '
            'or set it to "cpu".'
        )
    if int(device.partition(":")[2] or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f'agent.device is "{device}", and the last GPU is "cuda:{count - 1}".')


def working_dtype(settings: AgentSettings) -> torch.dtype:
    """What the networks compute in, on this machine."""
    if settings.precision != "auto":
        return getattr(torch, settings.precision)
    wide = settings.device == "cpu" and settings.width >= BFLOAT16_WIDTH
    native = wide and torch.cpu.get_capabilities().get("avx512_bf16")
    return torch.bfloat16 if native else torch.float32

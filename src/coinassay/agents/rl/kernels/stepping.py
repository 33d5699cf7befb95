"""Steps of the training episodes. The money moves in `envs.accounting`, as in a backtest."""

from typing import NamedTuple

import numpy as np

from coinassay.agents.rl.kernels.acting import explore
from coinassay.agents.rl.kernels.network import Layers, forward
from coinassay.agents.rl.rollout import Rollout
from coinassay.compiling import Disjoint, compiled, inlined, prefetch
from coinassay.envs.accounting import Books, Prices, Rules, Tape, advance, begin
from coinassay.envs.costs import TINY
from coinassay.envs.observation import View, observe

DRAWN_EPISODE = np.dtype([("first_row", np.int64), ("stop_row", np.int64), ("coin", np.int64)])


class World(NamedTuple):
    """All that a step reads and writes."""

    prices: Prices
    rules: Rules
    books: Books
    tape: Tape
    features: np.ndarray
    sight: View  # numba keeps the name `view` for arrays
    shared: bool
    reward_gain: float
    unearned: np.ndarray  # (bars,): the running sum of the returns that rewards leave out
    observations: np.ndarray  # to act on next
    rewards: np.ndarray  # (environments, slots), as the market pays them
    decided: np.ndarray  # the row on which each observation was made
    drawn: np.ndarray  # the coming episodes, each a `DRAWN_EPISODE`
    used: np.ndarray  # (1,): how many of them have begun


class Explorer(NamedTuple):
    """A compiled actor, with its noise for a rollout and room to work in."""

    policy_kind: int
    layers: Layers
    noise: np.ndarray  # (steps, environments, action size), already scaled
    hidden: np.ndarray
    outputs: np.ndarray


@compiled(_nrt=False)
def restart_all(world: World) -> None:
    for book in range(len(world.observations)):
        _restart(world, book)


@compiled(_nrt=False)
def take_step(world: World, rollout: Rollout, step: int) -> None:
    """Take the actions in `rollout.actions[step]`, and fill in the rest of that step."""
    _step(world, rollout, step)


@compiled(_nrt=False)
def run_joint(world: World, rollout: Rollout, actor: Explorer) -> None:
    """Fill the whole rollout, with actions from a compiled actor."""
    for step in range(len(actor.noise)):
        _act(actor, world.observations, step, rollout.actions[step])
        take_step(world, rollout, step)


@compiled(_nrt=False, pipeline_class=Disjoint)
def run_shared(world: World, rollout: Rollout, actor: Explorer) -> None:
    """`run_joint` for books of one coin, where it is much faster.

    Past the check, the compiler knows that each loop over a book's coins runs once and that
    nothing is recorded, and leaves out the rest of the accounting.
    """
    if not _is_shared_training(world, rollout):
        raise ValueError("These are not the books of a shared network's training.")
    for step in range(len(actor.noise)):
        _act(actor, world.observations, step, rollout.actions[step])
        _step(world, rollout, step)


@inlined
def _is_shared_training(world: World, rollout: Rollout) -> bool:
    """Each size is compared with a constant, since the compiler learns less from a chain."""
    books, tape = world.books, world.tape
    return (
        world.shared
        and books.coins.shape[1] == 1
        and books.holdings.shape[1] == 1
        and books.morning_holdings.shape[1] == 1
        and books.closing.shape[1] == 1
        and books.opening.shape[1] == 1
        and books.flows.shape[1] == 1
        and world.rewards.shape[1] == 1
        and rollout.actions.shape[2] == 1
        and books.exits.shape[1] == 0
        and tape.totals.shape[1] == 0
        and tape.fills.shape[1] == 0
        and tape.targets.shape[1] == 0
        and len(world.prices.sizes) == 0
    )


@inlined
def _act(actor: Explorer, observations: np.ndarray, step: int, actions: np.ndarray) -> None:
    forward(actor.layers, observations, actor.hidden, actor.outputs)
    explore(actor.policy_kind, actor.outputs, actor.noise[step], actions)


@inlined
def _step(world: World, rollout: Rollout, step: int) -> None:
    books = world.books
    _copy(world.observations, rollout.observations[step])
    advance(world.prices, world.rules, books, world.tape, rollout.actions[step], world.rewards)
    for book in range(len(world.observations)):
        rollout.rewards[step, book] = _reward(world, book)
        _look(world, book)
        if world.shared:
            _fetch_ahead(world, book)
    _copy(world.observations, rollout.next_observations[step])
    for book in range(len(world.observations)):
        over, liquidated = books.row[book] >= books.last_row[book], books.liquidated[book]
        rollout.terminated[step, book] = liquidated
        rollout.truncated[step, book] = over and not liquidated
        if over:
            _restart(world, book)


@inlined
def _copy(table: np.ndarray, out: np.ndarray) -> None:
    for at in range(table.size):
        out.flat[at] = table.flat[at]


@inlined
def _look(world: World, book: int) -> None:
    world.decided[book] = world.books.row[book]
    closes, out = world.prices.close, world.observations[book]
    observe(closes, world.features, world.sight, world.books, book, out, not world.shared)


@inlined
def _restart(world: World, book: int) -> None:
    episode = world.drawn[world.used[0]]
    world.used[0] += 1
    begin(world.books, book, world.sight.initial_cash, episode.first_row, episode.stop_row)
    if world.shared:
        world.books.coins[book, 0] = episode.coin
    _look(world, book)


@inlined
def _reward(world: World, book: int) -> float:
    """The market's reward for the last step, less what any coin would have paid."""
    books, decided, reward, held = world.books, world.decided[book], 0.0, 0.0
    for slot in range(books.coins.shape[1]):
        reward += world.rewards[book, slot]
        close = world.prices.close[np.uint64(decided), np.uint64(books.coins[book, slot])]
        held += books.holdings[book, slot] * close
    if world.rules.log_reward:
        held /= books.equity[book] + TINY
    unearned = world.unearned[np.uint64(books.row[book])] - world.unearned[np.uint64(decided)]
    return (reward - held * unearned) * world.reward_gain


@inlined
def _fetch_ahead(world: World, book: int) -> None:
    """Ask now for the scattered cells that the next step will read."""
    prices, cells, coin = world.prices, world.sight.cells, np.uint64(world.books.coins[book, 0])
    row = world.books.row[book] + world.rules.decision_bars
    prefetch(world.unearned[:, None], row, 0)
    prefetch(prices.close, row, coin)
    prefetch(prices.in_universe, row, coin)
    prefetch(prices.calm_bars, row, coin)
    if cells.shape[1]:
        prefetch(world.features, row, cells[coin, 0])
        prefetch(world.features, row, cells[coin, cells.shape[1] - 1])

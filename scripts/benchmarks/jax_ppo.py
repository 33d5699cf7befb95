"""PPO as one jitted JAX loop, in the style of PureJaxRL, on coinassay's spot market.

`training.py` runs this with the Python that it is given, and talks to it as to `contender.py`. The
market has the default rules: one-coin episodes, changes with a no-trade band, fills at the next
open, the fee, spread and impact, the smallest order and the detrended log reward. In its favour,
money is float32, no coin ever ends, features come scaled, and compilation is not timed.
"""

import json
import os
import sys
import time
from functools import cache, partial
from itertools import product

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false --xla_cpu_prefer_vector_width=512"
if hasattr(os, "sched_setaffinity"):  # XLA sizes its thread pool by this
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])

import jax
import jax.numpy as jnp
import numpy as np
import optax

DATA = dict(np.load(sys.argv[1]))
RULES = json.loads(DATA["rules"].item())
BARS, COINS, _ = DATA["cells"].shape
CELLS = jnp.asarray(DATA["cells"].reshape(BARS * COINS, -1))
PRICES = 5  # a cell is the close, next open, whether that trades, spread, impact, then features


def begin(cells, first, coin):
    stop = jnp.minimum(first + RULES["episode_bars"], RULES["stop"])
    cash = jnp.full(len(first), RULES["initial_cash"])
    return first - 1, stop - 1, coin, cash, jnp.zeros(len(first)), cells[(first - 1) * COINS + coin]


def observe(book):
    *_, cash, holdings, cell = book
    held = holdings * cell[:, 0]
    return jnp.column_stack([held / (cash + held) / RULES["max_weight"], cell[:, PRICES:]])


def advance(cells, book, action):
    row, last, coin, cash, holdings, cell = book
    close, open_, tradable, spread, impact = cell[:, :PRICES].T
    held, fee = holdings * close, RULES["fee"]
    equity = cash + held
    limit = RULES["max_weight"] * equity
    target = jnp.clip(held + jnp.clip(action, -1, 1) * limit, 0, jnp.maximum(limit, held))
    target = jnp.where((abs(target - held) >= RULES["band"] * limit) | (target == 0), target, held)
    sold = holdings * jnp.maximum(held - target, 0) / jnp.maximum(held, 1e-30)
    spent = jnp.minimum(jnp.maximum(target - held, 0), cash / (1 + fee))
    cost = jnp.minimum(spread + impact * jnp.sqrt(sold * open_ + spent), 0.9)
    proceeds = sold * open_ * (1 - cost)
    filled = tradable * (proceeds + spent >= RULES["min_order"])
    cash += filled * (proceeds * (1 - fee) - spent * (1 + fee))
    holdings += filled * (spent / (open_ * (1 + cost)) - sold)
    reached = jnp.minimum(row + RULES["decision_bars"], last)
    cell = cells[reached * COINS + coin]
    reward = jnp.log((cash + holdings * cell[:, 0]) / equity)
    reward -= RULES["drift"] * (reached - row) * holdings * close / equity
    return (reached, last, coin, cash, holdings, cell), reward * RULES["reward_gain"]


def network(layers, inputs, by_column):
    """`by_column` makes the batch the contiguous axis."""
    values = inputs.T if by_column else inputs
    for depth, (weight, bias) in enumerate(layers):
        values = weight.T @ values + bias[:, None] if by_column else values @ weight + bias
        values = jax.nn.relu(values) if depth < 2 else values
    return values.reshape(-1)


@cache
def build(settings, by_column, unroll):
    agent, run = json.loads(settings), partial(network, by_column=by_column)
    size, batch = agent["rollout_size"], agent["batch_size"]
    rollouts = -(-agent["transitions"] // size)

    def rate(count):
        done = count // (agent["epochs"] * size // batch)
        return agent["learning_rate"] * (1 - done * size / agent["transitions"])

    optimiser = optax.flatten(
        optax.chain(optax.clip_by_global_norm(0.5), optax.adam(rate, eps=1e-5))
    )

    def loss(parameters, rows):
        actor, critic, log_std = parameters
        seen, (actions, before, advantages, returns) = rows[:, :-4], rows[:, -4:].T
        advantages = (advantages - advantages.mean()) / (advantages.std(ddof=1) + 1e-8)
        noise = (actions - run(actor, seen)) * jnp.exp(-log_std)
        ratio = jnp.exp(-0.5 * noise**2 - log_std - before)
        gain = jnp.minimum(advantages * ratio, advantages * jnp.clip(ratio, 0.8, 1.2))
        return (0.5 * (run(critic, seen) - returns) ** 2 - gain).mean()

    def iterate(cells, state, draws):
        (actor, critic, log_std), _, book = state
        noise, firsts, coins, order = draws

        def step(book, draw):
            seen = observe(book)
            action = run(actor, seen) + draw[0] * jnp.exp(log_std)
            moved, reward = advance(cells, book, action)
            ended = moved[0] == moved[1]
            fresh = begin(cells, *draw[1:])
            book = jax.tree.map(lambda a, b: jnp.where(ended, a.T, b.T).T, fresh, moved)
            return book, (seen, action, reward, ended, observe(moved))

        book, steps = jax.lax.scan(step, book, (noise, firsts, coins), unroll=unroll)
        seen, actions, rewards, ended, reached = steps
        values, beyond = (
            run(critic, each.reshape(size, -1)).reshape(rewards.shape) for each in (seen, reached)
        )

        def look_back(later, row):
            advantage = row[0] + agent["gamma"] * agent["gae_lambda"] * ~row[1] * later
            return advantage, advantage

        errors = rewards + agent["gamma"] * beyond - values
        advantages = jax.lax.scan(look_back, 0 * errors[0], (errors, ended), reverse=True)[1]
        columns = [actions, -0.5 * noise**2 - log_std, advantages, advantages + values]
        table = jnp.column_stack([seen.reshape(size, -1), *(each.ravel() for each in columns)])

        def update(state, rows):
            changes, moments = optimiser.update(jax.grad(loss)(state[0], table[rows]), state[1])
            return (optax.apply_updates(state[0], changes), moments), None

        return (*jax.lax.scan(update, state[:2], order)[0], book), rewards.mean()

    @jax.jit
    def learn(cells, key, draws):
        sizes, networks = [cells.shape[1] - PRICES + 1, agent["width"], agent["width"], 1], []
        for keys, last_gain in zip(jax.random.split(key, (2, 3)), (0.01, 1.0), strict=True):
            gains, start = (2**0.5, 2**0.5, last_gain), jax.nn.initializers.orthogonal
            shapes = zip(keys, gains, sizes, sizes[1:], strict=False)
            networks.append([(start(g)(k, (m, n)), jnp.zeros(n)) for k, g, m, n in shapes])
        parameters = (*networks, jnp.log(jnp.float32(agent["exploration"])))
        book = begin(cells, draws[1][-1, -1], draws[2][-1, -1])
        state = parameters, optimiser.init(parameters), book
        return jax.lax.scan(partial(iterate, cells), state, draws)[1]

    def fit(seed):
        """NumPy draws the random numbers, since it is much the faster at shuffling."""
        rng = np.random.default_rng(seed)
        shape = rollouts, size // agent["environments"], agent["environments"]
        order = np.tile(np.arange(size, dtype=np.int32), (rollouts * agent["epochs"], 1))
        draws = (
            rng.standard_normal(shape, np.float32),
            rng.integers(RULES["start"], RULES["stop"], shape, np.int32),
            rng.integers(COINS, size=shape, dtype=np.int32),
            rng.permuted(order, axis=1).reshape(rollouts, -1, batch),
        )
        return np.asarray(learn(CELLS, jax.random.key(seed), draws))

    return fit


def timed(fit, seed):
    start = time.process_time()
    rewards = fit(seed)
    last = float(rewards[-len(rewards) // 4 :].mean()) / RULES["reward_gain"]
    return {"seconds": time.process_time() - start, "reward": last}


@cache
def fastest(settings):
    """Each layout is compiled, then timed."""
    fits = [build(settings, *layout) for layout in product((False, True), (1, 4))]
    return min(fits, key=lambda fit: min(timed(fit, 0)["seconds"] for _ in range(2)))


def check_rules():
    """The same actions must earn what they earned in coinassay's market."""
    book = begin(CELLS, DATA["firsts"], DATA["coins"])
    for actions, expected in zip(DATA["actions"], DATA["rewards"], strict=True):
        book, rewards = advance(CELLS, book, actions)
        np.testing.assert_allclose(rewards, expected, atol=2e-4)


if __name__ == "__main__":
    check_rules()
    for line in sys.stdin:
        job = json.loads(line)
        print(json.dumps(timed(fastest(json.dumps(job["agent"])), job["seed"])), flush=True)

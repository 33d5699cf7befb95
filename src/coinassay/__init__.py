"""Find out whether a deep-RL crypto agent has an edge or only fits its backtest."""

"""`coinassay reproduce`: the studies of Gort et al. (2022), and their tables and figures."""

from coinassay.workflows.reproduce.command import Reproduction, estimate_cost, reproduce

__all__ = ["Reproduction", "estimate_cost", "reproduce"]

"""Figures. Each function takes plain results and returns a matplotlib `Figure`."""

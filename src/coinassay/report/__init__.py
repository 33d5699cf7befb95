"""Figures, tables and pages. They read results, and change none."""

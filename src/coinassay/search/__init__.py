"""The hyperparameter search: proposing trials, and fitting them on workers."""

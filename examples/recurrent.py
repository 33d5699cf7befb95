import numpy as np


def calm(step):
    """The usual reward, less a charge for each change of position on top of its real cost."""
    change = np.abs(step.position - step.previous_position).sum(axis=1)
    return step.reward - 0.01 * change

import random

import numpy as np
import torch

from trainshed.resuming import random_state

DRAWS = (random.random, np.random.rand, np.random.randn, lambda: torch.rand(1).item())


def test_every_draw_shows_and_nothing_else_does():
    chance = random.Random(0)
    for _ in range(500):
        before, draw = random_state.capture(), chance.choice(DRAWS)
        assert random_state.capture() is before
        drawn = draw()
        assert random_state.capture() is not before
        if chance.random() < 0.3:
            random_state.restore(before)
            assert draw() == drawn

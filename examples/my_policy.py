"""A custom policy. Try it: ers eval examples/my_policy.py:Opportunist --against reflex"""

import numpy as np

from ers_agents import Policy


class Opportunist(Policy):
    """Makes every reflex slap, and a risk slap when it will probably win back the burned cards."""

    def act(self, views: np.ndarray, memory: np.ndarray) -> np.ndarray:
        is_last_attempt = (views["challenger"] == 0) & (views["attempts"] == 1)
        risk_slaps = is_last_attempt & (views["hits"] >= 7) & (views["cards"][:, 0] > 2)
        return np.where(views["show_tick"], views["slappable"], risk_slaps)

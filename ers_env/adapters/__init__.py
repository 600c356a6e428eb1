"""PettingZoo environments, and their Gymnasium and PettingZoo registration."""

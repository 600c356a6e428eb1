"""Gymnasium's seeding attributes, synchronized with the batch's deal seed."""

from typing import Any

import numpy as np
from gymnasium.utils import seeding

from ers_env.batch.tables import Batch
from ers_env.errors import MAX_SEED, InputError

_UNKNOWN_SEED = -1  # Gymnasium's sentinel for a generator assigned by the caller.


class SeedingMixin:
    """Mixin that synchronizes `np_random` and `np_random_seed` with the seed of `tables`.

    `reset(seed=env.np_random_seed)` reproduces the deals; setting `np_random` reseeds them.
    """

    tables: Batch[Any]
    _np_random: np.random.Generator | None = None
    _np_random_seed: int | None = None

    @property
    def np_random(self) -> np.random.Generator:
        return self._ensure_generator()

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        if not isinstance(generator, np.random.Generator):
            raise InputError(f"np_random must be a numpy Generator, got {generator!r:.60}")
        self.tables.set_seed(_extract_seed(generator))
        self._np_random, self._np_random_seed = generator, _UNKNOWN_SEED

    @property
    def np_random_seed(self) -> int:
        self._ensure_generator()
        return _UNKNOWN_SEED if self._np_random_seed is None else self._np_random_seed

    def _ensure_generator(self) -> np.random.Generator:
        if self.tables.seed is None:
            self.tables.set_seed(None)
        if self._np_random is None:
            self._np_random, self._np_random_seed = seeding.np_random(self.tables.seed)
        return self._np_random

    def _update_generator(self, seed: int | None) -> None:
        if seed is not None or self._np_random is None:
            self._np_random, self._np_random_seed = seeding.np_random(self.tables.seed)


def _extract_seed(generator: np.random.Generator) -> int:
    """Derive a seed from `generator`. An unused `default_rng(5)` yields 5, as in other envs."""
    initial_seed = getattr(generator.bit_generator.seed_seq, "entropy", None)
    sampled_seed = int(generator.integers(MAX_SEED))
    if isinstance(initial_seed, int | np.integer) and initial_seed <= MAX_SEED:
        is_unused = np.random.default_rng(initial_seed).integers(MAX_SEED) == sampled_seed
        return int(initial_seed) if is_unused else sampled_seed
    return sampled_seed

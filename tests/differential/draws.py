"""Seeded choices of attributes, sizes and values."""

import random

import numpy as np

EDGES = (0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, -2.5, 6.0, 20.0, -20.0, 100.0, -100.0, 1e-8)


class Draw(random.Random):
    def of(self, *choices):
        return self.choice(choices)

    def flag(self):
        return self.randrange(2)

    def sizes(self, count, low=1, high=5):
        return [self.randint(low, high) for _ in range(count)]

    def shape(self, *ranks, low=1):
        """Some are large enough for the kernels, which small tensors never reach."""
        return self.sizes(self.choice(ranks), low, self.of(3, 6, 9))

    def axis(self, rank):
        return self.randrange(-rank, rank)

    def axes(self, rank, least=1):
        chosen = self.sample(range(rank), self.randint(least, rank))
        return [axis - rank * self.flag() for axis in chosen]

    def broadcastable(self, shape):
        return [self.of(size, size, 1) for size in shape[self.randint(0, len(shape)) :]]

    def values(self, shape, dtype="f4", edges=()):
        """Normal noise or small integers, with some of `edges` among them."""
        rng, dtype = np.random.default_rng(self.getrandbits(32)), np.dtype(dtype)
        if dtype.kind != "f":
            low, high = {"b": (0, 2), "u": (0, 10), "i": (-9, 10)}[dtype.kind]
            return np.asarray(rng.integers(low, high, shape)).astype(dtype)
        x = np.asarray(rng.standard_normal(shape))
        if edges:
            x = np.where(rng.random(shape) < 0.3, rng.choice(edges, shape), x)
        return x.astype(dtype)

    def positive(self, shape, dtype="f4"):
        return np.asarray(np.abs(self.values(shape, dtype)) + 0.25, dtype)

    def indices(self, shape, low, high, dtype="i8"):
        rng = np.random.default_rng(self.getrandbits(32))
        return np.asarray(rng.integers(low, high, shape), dtype)

    def some(self, **attributes):
        """Each is left out at times, so that its default is tested too."""
        return {name: value for name, value in attributes.items() if self.random() < 0.7}

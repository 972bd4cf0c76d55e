"""Named streams of cryptographic randomness.

torch's own generator keeps 32 seed bits and cuts its normals short, so it only orders batches, sets
starting weights and drives SGLD. Splits, privacy noise and posterior draws come from AES-256 in counter mode.
"""

import hmac
import math
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Self

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray


class Stream:
    """A sequence of random values that never repeats. Each use of randomness takes its own `child`."""

    def __init__(self, key: bytes) -> None:
        self.key = key
        self._cipher = Cipher(algorithms.AES(self._derive("values")), modes.CTR(bytes(16))).encryptor()
        self._children: set[str] = set()

    @classmethod
    def from_seed(cls, seed: int | None) -> Self:
        """A repeatable stream or, without a seed, one keyed by the operating system."""
        return cls(secrets.token_bytes(32) if seed is None else f"riskcert seed {seed}".encode())

    def child(self, purpose: str) -> "Stream":
        """An independent stream. Asking twice for one purpose would repeat its values, and is refused."""
        if purpose in self._children:
            raise RuntimeError(f"The random stream for {purpose!r} was already handed out.")
        self._children.add(purpose)
        return Stream(self._derive(f"child {purpose}"))

    def normal(self, *shape: int) -> torch.Tensor:
        """Standard normals in float64, by Box-Muller on 53-bit uniforms: they reach 8.57 deviations."""
        count = math.prod(shape)
        first, second = self.uniform(2, (count + 1) // 2)
        radius, angle = first.log_().mul_(-2).sqrt_(), second.mul_(2 * math.pi)
        return torch.cat([angle.cos().mul_(radius), angle.sin_().mul_(radius)])[:count].view(shape)

    def uniform(self, *shape: int) -> torch.Tensor:
        """Multiples of 2^-53 in (0, 1]."""
        whole = torch.from_numpy((self._words(math.prod(shape)) >> np.uint64(11)).view(np.int64))
        return whole.add_(1).double().mul_(2.0**-53).view(shape)

    def permutation(self, size: int) -> NDArray[np.int64]:
        return np.argsort(self._words(size), kind="stable")

    def integers(self, below: int, count: int) -> NDArray[np.int64]:
        """Uniform on 0, ..., below - 1, to within below / 2^64."""
        return (self._words(count) % np.uint64(below)).astype(np.int64)

    def poisson_sample(self, size: int, rate: float) -> NDArray[np.int64]:
        """Each of 0, ..., size - 1 independently, with a probability that is `rate` rounded down to 2^-64."""
        if rate >= 1:
            return np.arange(size)
        return np.flatnonzero(self._words(size) < np.uint64(int(Fraction(rate) * 2**64)))

    def exactly_below(self, limit: int) -> int:
        """Exactly uniform on 0, ..., limit - 1, however large the limit."""
        bits = (limit - 1).bit_length()
        while True:
            value = int.from_bytes(self._cipher.update(bytes(bits // 8 + 1)), "little") % (1 << bits)
            if value < limit:
                return value

    @contextmanager
    def seeding_torch(self) -> Iterator[None]:
        """Seed torch's global generator from this stream, and give the caller's state back afterwards."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(self._words(1)[0]))
            yield

    def _words(self, count: int) -> NDArray[np.uint64]:
        return np.frombuffer(self._cipher.update(bytes(8 * count)), dtype="<u8")

    def _derive(self, label: str) -> bytes:
        return hmac.digest(self.key, label.encode(), "sha256")

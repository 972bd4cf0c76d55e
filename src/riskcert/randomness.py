"""Named streams of cryptographic randomness.

Splits, privacy noise and posterior draws come from AES-256 in counter mode. `engine.draws` gives a
stream's values as tensors.
"""

import hmac
import math
import secrets
from fractions import Fraction
from functools import cached_property
from typing import Self

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from numpy.typing import NDArray

from riskcert.errors import require_count

# So many stay in the processor's cache.
_PAIRS_AT_ONCE = 2**15
_ZEROS = memoryview(bytes(8 * _PAIRS_AT_ONCE))


class Stream:
    """A sequence of random values that never repeats. Each use of randomness takes its own `child`."""

    def __init__(self, key: bytes, seed_key: bytes | None = None) -> None:
        self.key, self.seed_key = key, seed_key
        self._children: set[str] = set()

    @classmethod
    def from_seed(cls, seed: int | None) -> Self:
        """Make a repeatable stream or, without a seed, one keyed by the operating system."""
        if seed is None:
            return cls(secrets.token_bytes(32))
        return cls(f"riskcert seed {require_count('seed', seed, least=0)}".encode())

    @classmethod
    def fixed(cls, seed: int | None = None) -> Self:
        """Make a repeatable stream that no privacy may rest on. Without a seed, its key is public."""
        return cls(b"riskcert") if seed is None else cls.from_seed(seed)

    @classmethod
    def of_run(cls, seed: int | None, *, is_repeatable: bool, is_private: bool = True) -> Self:
        """Make a run's stream. Unless it `is_repeatable`, the seed fixes only each `public_child`.

        In a run that is not private, those are fixed even without a seed.
        """
        if is_repeatable or (seed is None and is_private):
            return cls.from_seed(seed)
        return cls(secrets.token_bytes(32), cls.fixed(seed).key)

    def public_child(self, purpose: str) -> "Stream":
        """Derive a stream that no privacy rests on, such as a split's. `of_run` says what fixes it."""
        child = self.child(purpose)
        return child if child.seed_key is None else Stream(child.seed_key)

    def child(self, purpose: str) -> "Stream":
        """Derive an independent stream. Asking twice for one purpose is refused: values would repeat."""
        if purpose in self._children:
            raise RuntimeError(f"The random stream for {purpose!r} was already handed out.")
        self._children.add(purpose)
        label = f"child {purpose}"
        return Stream(_derive(self.key, label), self.seed_key and _derive(self.seed_key, label))

    def fill_normal(self, flat: NDArray[np.float32], deviation: float = 1.0) -> None:
        """Fill a vector with normals in float32, by Box-Muller.

        Small uniforms get 53 more bits, to reach 10.8 deviations.
        """
        pairs = min(len(flat) // 2 + 1, _PAIRS_AT_ONCE)
        raw, work = bytearray(8 * pairs + 16), np.empty((3, pairs), np.float32)
        for start in range(0, len(flat), 2 * pairs):
            part = flat[start : start + 2 * pairs]
            count = (len(part) + 1) // 2
            self._cipher.update_into(_ZEROS[: 8 * count], raw)
            sizes, turns = np.frombuffer(raw, "<u4", count), np.frombuffer(raw, "<i4", count, 4 * count)
            radius, angle, wave = work[:, :count]
            np.multiply(sizes, np.float32(2.0**-32), out=radius, dtype=np.float32)
            if len(small := np.flatnonzero(sizes < 2**12)):
                radius[small] = (sizes[small] + self.uniform(len(small))) * 2.0**-32
            np.sqrt(np.multiply(np.log(radius, out=radius), np.float32(-2), out=radius), out=radius)
            if deviation != 1:
                radius *= np.float32(deviation)
            np.multiply(turns, np.float32(math.pi * 2.0**-31), out=angle, dtype=np.float32)
            np.multiply(np.cos(angle, out=wave), radius, out=part[:count])
            np.multiply(
                np.sin(angle, out=wave)[: len(part) - count], radius[: len(part) - count], out=part[count:]
            )

    def uniform(self, *shape: int) -> NDArray[np.float64]:
        """Draw uniform multiples of 2^-53 in (0, 1]."""
        whole = (self._words(math.prod(shape)) >> np.uint64(11)).view(np.int64)
        whole += 1
        return np.multiply(whole, 2.0**-53, dtype=np.float64).reshape(shape)

    def permutation(self, size: int) -> NDArray[np.int64]:
        return np.argsort(self._words(size), kind="stable")

    def integers(self, below: int, count: int) -> NDArray[np.int64]:
        """Draw integers that are uniform on 0, ..., below - 1, to within below / 2^64."""
        return (self._words(count) % np.uint64(below)).astype(np.int64)

    def poisson_sample(self, size: int, rate: float) -> NDArray[np.int64]:
        """Take each of 0, ..., size - 1 independently, with probability `rate` rounded down to 2^-64."""
        if rate >= 1:
            return np.arange(size)
        # The first byte of a unit's 64 bits settles all but one case in 256.
        top, rest = divmod(int(math.ldexp(rate, 64)), 2**56)
        first = np.frombuffer(self._cipher.update(bytes(size)), np.uint8)
        possible = np.flatnonzero(first <= top)
        taken = first[possible] < top
        taken[~taken] = self._words(len(taken) - int(taken.sum())) >> np.uint64(8) < np.uint64(rest)
        return possible[taken]

    def exactly_below(self, limit: int) -> int:
        """Draw an integer that is exactly uniform on 0, ..., limit - 1, however large the limit."""
        bits = (limit - 1).bit_length()
        while True:
            value = int.from_bytes(self._cipher.update(bytes(bits // 8 + 1)), "little") % (1 << bits)
            if value < limit:
                return value

    def word(self) -> int:
        """Draw 64 bits, to seed another generator."""
        return int(self._words(1)[0])

    @cached_property
    def _cipher(self) -> CipherContext:
        return Cipher(algorithms.AES(_derive(self.key, "values")), modes.CTR(bytes(16))).encryptor()

    def _words(self, count: int) -> NDArray[np.uint64]:
        return np.frombuffer(self._cipher.update(bytes(8 * count)), dtype="<u8")


def _derive(key: bytes, label: str) -> bytes:
    return hmac.digest(key, label.encode(), "sha256")


def geometric_noise(epsilon: float, stream: Stream) -> int:
    """Draw z with P(z) proportional to exp(-epsilon |z|), by Canonne, Kamath and Steinke's exact method.

    It uses no floating-point arithmetic.
    """
    rate = Fraction(epsilon)
    while True:
        # remainder + whole x denominator is geometric with ratio exp(-1 / denominator).
        remainder, whole = stream.exactly_below(rate.denominator), 0
        if not _exponential_coin(Fraction(remainder, rate.denominator), stream):
            continue
        while _exponential_coin(Fraction(1), stream):
            whole += 1
        size, is_negative = (remainder + whole * rate.denominator) // rate.numerator, stream.exactly_below(2)
        if size or not is_negative:  # reject -0, or zero would be twice as likely
            return -size if is_negative else size


def _exponential_coin(exponent: Fraction, stream: Stream) -> bool:
    """Return True with probability exp(-exponent), for an exponent in [0, 1]."""
    term = 1
    while stream.exactly_below(exponent.denominator * term) < exponent.numerator:
        term += 1
    return term % 2 == 1

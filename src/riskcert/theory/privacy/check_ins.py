"""Privacy from random check-ins (Balle et al., 2020). docs/theory/mathematics.md has the proof."""

import math

from riskcert.theory.rounding import inflate, upper_end


def check_in_rho(local_epsilon: float, probability: float, slots: int) -> float:
    """Compute rho, where the Renyi divergence at order a is at most a x rho when one client is replaced."""
    return inflate((probability * math.expm1(local_epsilon)) ** 2 * math.exp(local_epsilon) / (2 * slots))


def check_in_epsilon(local_epsilon: float, probability: float, slots: int, delta: float) -> float:
    """Compute the epsilon of random check-ins: rho + 2 sqrt(rho ln(1 / delta)).

    >>> round(check_in_epsilon(1, 1, 1000, 1e-6), 4)
    0.4749
    """
    rho = check_in_rho(local_epsilon, probability, slots)
    return inflate(rho + 2 * math.sqrt(-rho * math.log(delta))) if delta else math.inf


def local_epsilon_for(epsilon: float, probability: float, slots: int, delta: float) -> float:
    """Find nearly the largest local epsilon that keeps to the budget.

    Where check-ins amplify nothing, the budget itself will do: a client's randomiser alone is that private.
    """
    amplified = upper_end(lambda local: check_in_epsilon(local, probability, slots, delta) < epsilon, 0, 50)
    return min(max(amplified, epsilon), 50) * (1 - 1e-4)

"""What a prior costs in the PAC-Bayes bound, in nats, by where it came from.

Every price takes `statements`: how many statements (scales x draws, say) share `failure` and rest on
the one prior. It may be fractional, for a statement with an unequal part. docs/theory/mathematics.md has the
proofs.
"""

import math
from typing import NamedTuple

from riskcert.errors import require_count, require_number, require_probability
from riskcert.theory.rounding import inflate
from riskcert.theory.tensors import takes_tensors

LEAST_ORDER = 4.0


class RenyiChoice(NamedTuple):
    """The two free parameters of the Renyi price, and the price that they give."""

    price: float
    order: float
    slack: float


@takes_tensors
def data_free_price(failure: float, statements: float = 1) -> float:
    """Compute the price of a prior that never saw the counted units.

        ln(statements / failure)

    Args:
        failure: The probability that any of the statements is false, in (0, 1).
        statements: How many statements share `failure` and rest on this prior. At least 1.

    Returns:
        The price in nats, for `pac_bayes_bound`.

    Raises:
        InputError: If an argument is outside its range.

    Examples:
        >>> round(data_free_price(0.05, statements=30), 4)
        6.3969
    """
    statements = require_number("statements", statements, 1)
    return inflate(math.log(statements) - math.log(require_probability("failure", failure)))


@takes_tensors
def pure_dp_price(
    units: int, epsilon: float, failure: float, statements: float = 1, *, choices_outside: bool = True
) -> float:
    """Compute the price of a prior that is epsilon-DP when one unit is replaced.

        ln(statements) + (sqrt(units epsilon^2 / 8) + sqrt(ln(1 / failure)))^2

    Args:
        units: The number of units behind the bound.
        epsilon: The prior's pure replace-one epsilon, at least 0.
        failure: The probability that any of the statements is false, in (0, 1).
        statements: How many statements share `failure` and rest on this prior. At least 1.
        choices_outside: If false, ln(statements) goes under the second root, which is looser. Some stored
            runs paid that price.

    Returns:
        The price in nats, for `pac_bayes_bound`.

    Raises:
        InputError: If an argument is outside its range.

    Examples:
        >>> round(pure_dp_price(50_000, 0.16, 0.05), 2)
        206.78
    """
    spread = require_number("epsilon", epsilon, 0) * math.sqrt(require_count("units", units) / 8)
    inside, outside = (1, statements) if choices_outside else (statements, 1)
    root = spread + math.sqrt(data_free_price(failure, inside))
    return inflate(root * root + math.log(require_number("statements", outside, 1)))


@takes_tensors
def published_price(
    units: int, epsilon: float, failure: float, statements: float = 1, *, slack: float | None = None
) -> float:
    """Compute Dziugaite and Roy's (2018) price of a pure-DP prior, for comparison with `pure_dp_price`.

        ln(statements / (failure - slack)) + units epsilon^2 / 2 + epsilon sqrt(units ln(2 / slack) / 2)

    Args:
        units: The number of units behind the bound.
        epsilon: The prior's pure replace-one epsilon, at least 0.
        failure: The probability that any of the statements is false, in (0, 1).
        statements: How many statements share `failure` and rest on this prior. At least 1.
        slack: The part of `failure` that pays for the prior's use of the data, in (0, failure). By default it
            is failure / 2.

    Returns:
        The price in nats, for `pac_bayes_bound`.

    Raises:
        InputError: If an argument is outside its range.

    Examples:
        >>> round(published_price(50_000, 0.16, 0.05), 2)
        696.65
    """
    units = require_count("units", units)
    epsilon = require_number("epsilon", epsilon, 0)
    failure = require_probability("failure", failure)
    slack = failure / 2 if slack is None else require_number("slack", slack, 0, failure, strict=True)
    information = units * epsilon * epsilon / 2 + epsilon * math.sqrt(units * math.log(2 / slack) / 2)
    return inflate(data_free_price(failure - slack, statements) + information)


@takes_tensors
def renyi_price(
    units: int, divergence: float, failure: float, statements: float = 1, *, order: float, slack: float
) -> float:
    """Compute the price of a prior that is Renyi-DP when one unit's contribution is zeroed.

        u = arccosh(1 + (exp(order divergence) - 1) / slack) / order
        l = ln(statements / (failure - slack))
        v = max(l, 1.033 units (cosh(4 u) - 1) / 16)
        price = (sqrt(v) + sqrt(l))^2

    Args:
        units: The number of units behind the bound.
        divergence: A limit on the Renyi divergence at `order + 1`, in both directions.
        failure: The probability that any of the statements is false, in (0, 1).
        statements: How many statements share `failure` and rest on this prior. At least 1.
        order: Any number of at least 4, chosen without the data.
        slack: The part of `failure` that pays for the prior's use of the data. Any number in (0, failure) is
            valid, if it is chosen without the data.

    Returns:
        The price in nats, for `pac_bayes_bound`. It is infinite if u is above 150.

    Raises:
        InputError: If an argument is outside its range.

    Examples:
        >>> round(renyi_price(60_000, 0.0151, 0.05, order=150, slack=0.04), 2)
        86.12
    """
    units = require_count("units", units)
    order = require_number("order", order, LEAST_ORDER, 1e300)
    slack = require_number("slack", slack, 0, require_probability("failure", failure), strict=True)
    reach = _arccosh_term(order * require_number("divergence", divergence, 0), slack) / order
    level = data_free_price(failure - slack, statements)
    if reach > 150:
        return math.inf
    # cosh(4u) - 1 = 2 sinh(2u)^2, which avoids cancellation when u is tiny.
    root = math.sqrt(max(level, 1.033 * units * math.sinh(2 * reach) ** 2 / 8)) + math.sqrt(level)
    return inflate(root * root)


def _arccosh_term(exponent: float, slack: float) -> float:
    """Compute arccosh(1 + (exp(exponent) - 1) / slack), without overflow or cancellation."""
    if exponent > 40:
        return math.log(2) + exponent - math.log(slack)  # from above, and exact to float64
    return 2 * math.asinh(math.sqrt(math.expm1(exponent) / (2 * slack)))


@takes_tensors
def gaussian_descent_price(units: int, rho: float, failure: float, statements: float = 1) -> RenyiChoice:
    """Find the least `renyi_price` of a prior that noisy full-batch gradient descent trained.

    Args:
        units: The number of units behind the bound.
        rho: T / (2 z^2), for T full-batch steps at noise multiplier z. Above 0.
        failure: The probability that any of the statements is false, in (0, 1).
        statements: How many statements share `failure` and rest on this prior. At least 1.

    Returns:
        A named tuple of the `price` in nats, and the `order` and `slack` that give it.

    Raises:
        InputError: If an argument is outside its range.

    Examples:
        >>> round(gaussian_descent_price(60_000, 1e-4, 0.05).price, 2)
        83.1
    """
    from scipy.optimize import minimize_scalar  # slow to import

    rho = require_number("rho", rho, 0, strict=True)
    failure = require_probability("failure", failure)

    def choose(log_order: float, slack_logit: float) -> RenyiChoice:
        order = max(LEAST_ORDER, math.exp(log_order))
        slack = failure / (1 + math.exp(-slack_logit))
        price = renyi_price(units, inflate((order + 1) * rho), failure, statements, order=order, slack=slack)
        return RenyiChoice(price, order, slack)

    def best_order(slack_logit: float) -> RenyiChoice:
        # The order enters only through u, which has one minimum; the price can be flat around it.
        slack = failure / (1 + math.exp(-slack_logit))

        def reach(log_order: float) -> float:
            order = math.exp(log_order)
            return _arccosh_term(order * (order + 1) * rho, slack) / order

        span = (math.log(LEAST_ORDER), math.log(LEAST_ORDER + 20 / math.sqrt(rho)))
        optimum = minimize_scalar(reach, bounds=span, method="bounded", options={"xatol": 1e-9})
        return min(choose(optimum.x, slack_logit), choose(span[0], slack_logit))

    optimum = minimize_scalar(
        lambda logit: min(best_order(logit).price, 1e300),
        bounds=(-40, 25),
        method="bounded",
        options={"xatol": 1e-9},
    )
    return best_order(optimum.x)

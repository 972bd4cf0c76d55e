"""Integer noise for published counts, drawn with no floating-point arithmetic."""

from fractions import Fraction

from riskcert.engine.randomness import Stream


def geometric_noise(epsilon: float, stream: Stream) -> int:
    """Draw z with P(z) proportional to exp(-epsilon |z|), by Canonne, Kamath and Steinke's exact method."""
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

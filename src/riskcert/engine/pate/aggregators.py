"""Turn vote counts into published labels. A refused query gets -1."""

import numpy as np
from numpy.typing import NDArray

from riskcert.data.units import Indices
from riskcert.engine.draws import normal, uniform
from riskcert.randomness import Stream

REFUSED = -1


def count_votes(predictions: Indices, classes: int) -> Indices:
    """Count predictions of shape (teachers, queries) into votes of shape (queries, classes)."""
    return np.stack([(predictions == label).sum(0) for label in range(classes)], 1)


def laplace(stream: Stream, *shape: int) -> NDArray[np.float64]:
    """Draw Laplace noise of scale 1."""
    first, second = uniform(stream, 2, *shape).log().numpy()
    return np.asarray(first - second)


def gaussian_winners(votes: Indices, sigma: float, stream: Stream) -> Indices:
    """Pick each query's top class after adding Gaussian noise to its votes (GNMax)."""
    return np.asarray((votes + sigma * normal(stream, *votes.shape).numpy()).argmax(1))


def laplace_winners(votes: Indices, scale: float, stream: Stream) -> Indices:
    """Pick each query's top class after adding Laplace noise to its votes (LNMax)."""
    return np.asarray((votes + scale * laplace(stream, *votes.shape)).argmax(1))


def confident_winners(
    votes: Indices, threshold: float, check_sigma: float, sigma: float, most_answers: int, stream: Stream
) -> Indices:
    """Answer by GNMax the first `most_answers` queries whose noisy top vote reaches the threshold."""
    passes = votes.max(1) + check_sigma * normal(stream.child("checks"), len(votes)).numpy() >= threshold
    winners = gaussian_winners(votes, sigma, stream.child("answers"))
    return np.where(passes & (passes.cumsum() <= most_answers), winners, REFUSED)


def stable_winners(
    votes: Indices, distances: NDArray[np.float64], scale: float, margin: float, refusals: int, stream: Stream
) -> Indices:
    """Release the exact winner where it is far from changing. Nothing is answered after the last refusal."""
    bars = margin + scale * laplace(stream.child("bars"), refusals)
    noisy = distances + 2 * scale * laplace(stream.child("distances"), len(votes))
    labels, refused = np.full(len(votes), REFUSED), 0
    for index, distance in enumerate(noisy):
        if distance > bars[refused]:
            labels[index] = votes[index].argmax()
        elif (refused := refused + 1) == refusals:
            break
    return labels

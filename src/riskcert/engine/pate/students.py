"""Choose a student's queries from the public pool, and label the rest of it. This costs no privacy."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from riskcert.data.units import Indices
from riskcert.engine.pate.aggregators import count_votes
from riskcert.randomness import Stream

_AXES, _SHOWN, _NEIGHBOURS = 50, 15, 10


@dataclass(frozen=True, eq=False)
class Clusters:
    """Clusters of the public pool, each of which is one query.

    Each teacher votes once for it, by its majority over the `shown` rows.
    """

    points: NDArray[np.float64]
    of_row: Indices
    shown: Indices
    count: int

    @classmethod
    def of(cls, pool: NDArray[Any], count: int, stream: Stream) -> Self:
        """Cluster the pool by k-means, and show the rows that are nearest to each centre."""
        from sklearn.cluster import KMeans  # slow to import
        from sklearn.decomposition import PCA

        points, seed = pool.reshape(len(pool), -1).astype(np.float64), int(stream.integers(2**31, 1)[0])
        if min(points.shape) > _AXES:
            points = PCA(_AXES, random_state=seed).fit_transform(points)
        with warnings.catch_warnings(action="ignore"):  # a pool may have fewer distinct rows than that
            means = KMeans(count, n_init=1, random_state=seed).fit(points)
        # The largest come first, since an aggregator may run out of answers.
        by_size = np.argsort(-np.bincount(means.labels_, minlength=count), kind="stable")
        of_row = np.argsort(by_size)[means.labels_]
        order = np.lexsort((np.linalg.norm(points - means.cluster_centers_[means.labels_], axis=1), of_row))
        place = np.arange(len(order)) - np.searchsorted(of_row[order], of_row[order])
        return cls(points, of_row, order[place < _SHOWN], count)

    def votes(self, predictions: Indices, classes: int) -> Indices:
        """Count the votes for each cluster, from each teacher's predictions for the `shown` rows."""
        tallies = np.zeros((len(predictions), self.count, classes), np.int32)
        np.add.at(tallies, (np.arange(len(predictions))[:, None], self.of_row[self.shown], predictions), 1)
        return count_votes(tallies.argmax(2), classes)

    def spread(self, answers: Indices, classes: int) -> Indices:
        """Label each row with its cluster's answer, smoothed over the nearest-neighbour graph, or -1."""
        from sklearn.neighbors import kneighbors_graph

        graph = kneighbors_graph(self.points, min(_NEIGHBOURS, len(self.points) - 1))
        graph = graph + graph.T
        given = (answers[self.of_row, None] == np.arange(classes)).astype(np.float64)
        belief, degrees = given, np.asarray(graph.sum(1))
        for _ in range(60):
            belief = 0.95 * (graph @ belief) / degrees + 0.05 * given
        return np.where(belief.max(1) > 0, belief.argmax(1), -1)

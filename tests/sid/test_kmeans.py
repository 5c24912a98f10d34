import numpy as np
import pytest

from recsmith.sid import nearest
from recsmith.sid.kmeans import average_by_group, fit_kmeans
from recsmith.sid.nearest import Distances, find_nearest
from tests.helpers import clustered


def compute_squared_distances(vectors, centroids):
    return np.square(vectors[:, None].astype(float) - centroids).sum(axis=2)


def compute_error(vectors, centroids):
    return compute_squared_distances(vectors, centroids).min(axis=1).mean()


@pytest.mark.parametrize("offset", [0, 1000], ids=["near the origin", "far from it"])
def test_the_blocked_search_equals_plain_distances(monkeypatch, offset):
    monkeypatch.setattr(nearest, "_BLOCK_CENTROIDS", 7)
    _, points = clustered(600)
    centroids, vectors = np.split(points + offset, [20])
    squared_distances = compute_squared_distances(vectors, centroids)
    order = squared_distances.argsort(axis=1)
    assert find_nearest(vectors, centroids).tolist() == order[:, 0].tolist()
    assert Distances(centroids).find_nearest(vectors, barred=order[:, 0]).tolist() == order[:, 1].tolist()
    assert Distances(centroids).rank(vectors, 3).tolist() == order[:, :3].tolist()

    weights = np.linspace(0.2, 1, 20)
    nearest_by_weight = (squared_distances * weights).argmin(axis=1)
    assert Distances(centroids, weights).find_nearest(vectors).tolist() == nearest_by_weight.tolist()


@pytest.mark.parametrize("size", [96, 101, 300])
@pytest.mark.parametrize("count", [1, 3, 9, 400])
def test_ranking_from_a_shortlist_equals_a_full_sort(monkeypatch, size, count):
    monkeypatch.setattr(nearest, "_MAX_DISTANCES_TO_RANK", 5_000)
    centroids, vectors = np.split(np.random.default_rng(size).standard_normal((size + 600, 4)), [size])
    order = compute_squared_distances(vectors, centroids).argsort(axis=1)
    assert Distances(centroids).rank(vectors, count).tolist() == order[:, :count].tolist()


def test_three_passes_beat_ten_of_lloyds_method():
    _, vectors = clustered(1500, width=32)
    lloyds = vectors[np.random.default_rng(0).permutation(1500)[:60]]
    for _ in range(10):
        codes = compute_squared_distances(vectors, lloyds).argmin(axis=1)
        lloyds = np.array([vectors[codes == code].mean(axis=0) for code in np.unique(codes)])
    assert compute_error(vectors, fit_kmeans(vectors, 60, rounds=3, seed=0)) < compute_error(vectors, lloyds)


def test_repeated_vectors_weigh_as_often_as_they_occur():
    vectors = np.array([[0.0]] * 9 + [[1.0], [100.0]], dtype=np.float32)
    assert sorted(fit_kmeans(vectors, 2, rounds=5, seed=0)[:, 0]) == pytest.approx([0.1, 100], abs=1e-4)


def test_an_empty_groups_average_is_zero():
    vectors = np.array([[1.0], [5.0], [3.0]])
    assert average_by_group(vectors, np.array([0, 2, 0]), 3).tolist() == [[2], [0], [5]]

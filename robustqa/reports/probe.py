"""PCA of embeddings, and a linear probe that predicts their domain."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from robustqa.scoring.bootstrap import Estimate, FloatArray, PassageBootstrap


def compute_pca(vectors: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the first two components, [vectors, 2], and their explained variance ratios."""
    u, singular_values, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    points, variances = u[:, :2] * singular_values[:2], singular_values**2
    # A component's sign is arbitrary. Fixing it keeps similar models from plotting as reflections.
    is_increasing = np.arange(len(points)) @ points >= 0
    return np.where(is_increasing, points, -points), variances[:2] / (variances.sum() or 1)


def estimate_probe_accuracy(
    vectors: FloatArray, labels: NDArray[np.bool_], passages: Sequence[str]
) -> Estimate | None:
    """Estimate a ridge classifier's accuracy by leave-one-passage-out cross-validation.

    Questions on one passage have nearly equal embeddings, so a split by question would measure
    memorization. Returns None if a class has fewer than two passages.
    """
    _, passage_ids = np.unique(np.array(passages, object), return_inverse=True)
    if any(len(set(passage_ids[mask])) < 2 for mask in (labels, ~labels)):
        return None
    is_correct = np.zeros(len(vectors))
    for passage_id in set(passage_ids):
        is_test = passage_ids == passage_id
        predictions = _predict_with_ridge(vectors[~is_test], labels[~is_test], vectors[is_test])
        is_correct[is_test] = predictions == labels[is_test]
    return PassageBootstrap(passages, labels.tolist()).estimate_mean(is_correct)


def _predict_with_ridge(
    train_vectors: FloatArray, labels: NDArray[np.bool_], test_vectors: FloatArray
) -> NDArray[np.bool_]:
    # The midpoint of the class means: the overall mean is biased against the held-out class.
    centre = (train_vectors[labels].mean(axis=0) + train_vectors[~labels].mean(axis=0)) / 2
    centred = train_vectors - centre
    kernel = centred @ centred.T
    penalty = kernel.diagonal().mean() or 1
    weights = np.linalg.solve(kernel + penalty * np.eye(len(centred)), np.where(labels, 1.0, -1.0))
    return np.asarray((test_vectors - centre) @ centred.T @ weights > 0)

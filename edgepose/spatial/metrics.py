"""3D pose errors. Inputs are (N, K, 3) meters and results are (N, K) meters; both are NaN where unknown."""

import numpy as np

PCK_M = 0.15
# The 31 thresholds of MPI-INF-3DHP's AUC.
AUC_THRESHOLDS_M = np.linspace(0, PCK_M, 31)


def compute_distances(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Compute per-joint Euclidean errors (MPJPE)."""
    return np.linalg.norm(predicted - truth, axis=-1)


def _mask_unknown(predicted: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Zero the joints that are NaN in either array. Return both arrays and the (N, K, 1) mask of known joints."""
    known = ~np.isnan(predicted + truth).any(-1, keepdims=True)
    return np.where(known, predicted, 0.0), np.where(known, truth, 0.0), known


def _fit_scale(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a * b).sum((1, 2), keepdims=True) / ((a * a).sum((1, 2), keepdims=True) + 1e-30)


def compute_scaled_distances(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Compute per-joint errors after least-squares scaling about the origin (N-MPJPE)."""
    return compute_distances(predicted * _fit_scale(*_mask_unknown(predicted, truth)[:2]), truth)


def compute_aligned_distances(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Compute per-joint errors after Procrustes alignment without reflection (PA-MPJPE)."""
    a, b, known = _mask_unknown(predicted, truth)
    count = known.sum(1, keepdims=True)
    a, b = ((points - points.sum(1, keepdims=True) / np.maximum(count, 1)) * known for points in (a, b))
    left, _, right = np.linalg.svd(a.swapaxes(1, 2) @ b)
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[:, None]
    a = a @ left @ right
    return np.where((known & (count >= 3))[..., 0], compute_distances(a * _fit_scale(a, b), b), np.nan)

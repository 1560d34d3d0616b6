"""Cross-view association: groups the detections that show the same person."""

import numpy as np

from edgepose.spatial.triangulation import ViewRays

# The largest median ray distance between two views of one person, as a fraction of person size.
MAX_MATCH_COST = 0.04
MIN_SHARED_JOINTS = 5


def compute_match_costs(rays: ViewRays) -> np.ndarray:
    """Compute the pairwise cost of matching V views.

    Args:
        rays: One view for each detection in each camera.

    Returns:
        (V, V) median distance between corresponding rays, as a fraction of person size. The cost is infinite for views
        from one camera, or with too few common joints.
    """
    count = len(rays.sizes)
    costs = np.full((count, count), np.inf)
    a, b = np.triu_indices(count, 1)
    baseline = rays.origins[b] - rays.origins[a]
    is_distinct = baseline.any(1)
    a, b, baseline = a[is_distinct], b[is_distinct], baseline[is_distinct, None]
    first, second = rays.directions[a], rays.directions[b]
    cosine, projection_first, projection_second = (
        (first * second).sum(2),
        (first * baseline).sum(2),
        (second * baseline).sum(2),
    )
    sine_squared = np.maximum(1 - cosine**2, 1e-9)
    depth_first = (projection_first - cosine * projection_second) / sine_squared
    depth_second = (cosine * projection_first - projection_second) / sine_squared
    gaps = np.linalg.norm(depth_first[..., None] * first - depth_second[..., None] * second - baseline, axis=2)
    size_first, size_second = depth_first * rays.sizes[a, None], depth_second * rays.sizes[b, None]
    # The point must be in front of both cameras, and the sizes must agree within 3x: the image border may crop one.
    plausible = (size_first > 0) & (size_second > size_first / 3) & (size_second < 3 * size_first)
    shared = (rays.scores[a] > 0) & (rays.scores[b] > 0)
    gaps = np.where(plausible & shared, gaps / np.maximum(size_first + size_second, 1e-9), np.inf)
    medians = np.sort(gaps, 1)[np.arange(len(a)), shared.sum(1) // 2]
    costs[a, b] = costs[b, a] = np.where(shared.sum(1) >= MIN_SHARED_JOINTS, medians, np.inf)
    return costs


def group_views(costs: np.ndarray) -> list[list[int]]:
    """Group views greedily. Larger groups win, because two cameras alone can match different people by chance.

    Args:
        costs: (V, V) from `compute_match_costs`.

    Returns:
        Disjoint lists of two or more view indices, one for each person.
    """
    candidates = {_grow_group([a, b], costs) for a, b in np.argwhere(np.triu(costs < MAX_MATCH_COST)).tolist()}
    groups = []
    while candidates:
        best = max(candidates, key=lambda group: (_compute_group_margin(group, costs, MAX_MATCH_COST / 2), group))
        groups.append(list(best))
        remaining = (tuple(view for view in group if view not in best) for group in candidates)
        candidates = {
            group for group in remaining if len(group) > 1 and _compute_group_margin(group, costs, MAX_MATCH_COST) > 0
        }
    return groups


def _grow_group(group: list[int], costs: np.ndarray) -> tuple[int, ...]:
    """Add the cheapest view until none fits. Views from a camera already in the group have infinite cost."""
    total = costs[group].sum(0)
    while total.min() < MAX_MATCH_COST * len(group):
        group.append(int(total.argmin()))
        total += costs[group[-1]]
    return tuple(sorted(group))


def _compute_group_margin(group: tuple[int, ...], costs: np.ndarray, limit: float) -> float:
    """Sum `limit - cost` over the group's pairs."""
    return float(sum(limit - costs[a, b] for a in group for b in group if a < b))

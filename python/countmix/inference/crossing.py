"""Where a profile's signed root, sqrt(2 * the log-likelihood lost), reaches a critical value."""

import math
from collections.abc import Callable

TOLERANCE = 1e-3  # on the signed root; the last Newton step, taken unseen, squares it
REFIT_TOLERANCE = 1e-5  # on the signed root too, where no such step follows
MAX_POINTS, MAX_FAILURES = 60, 8
FAR = 1e6  # standard errors; a profile that has not fallen by then never will
DOUBLINGS = 24  # of a first step, with the same meaning
# After this many doublings, a profile that one more hardly moves has levelled off for good.
DOUBLINGS_TO_LEVEL, LEVEL_CHANGE = 6, 1e-4


def signed_root(loss: float) -> float:
    return math.sqrt(2 * max(loss, 0))


def crossing_by_ascents(
    visit: Callable[[float, float, float], tuple[float, float, float]],
    critical: float,
    error: float,
    room: float,
) -> float:
    """The distance from the estimate at which the signed root, sqrt(2 loss), reaches `critical`.

    `visit(distance, expected slope, firmness)` gives a point nearby: its distance, its root and the
    root's slope. The root is nearly linear, so Newton's method, in a bracket, needs few points.
    The result is NaN if too many visits fail.
    """
    inside, outside, failures = 0.0, math.inf, 0
    goal, slope, firmness = min(critical * error, room), 1 / error, 1 / error
    for _ in range(MAX_POINTS):
        distance, root, slope = visit(goal, max(slope, 0), firmness)
        if math.isnan(root) or distance <= 0:  # it failed, or fell to the other side
            if (failures := failures + 1) > MAX_FAILURES:
                break
            goal = (inside + goal) / 2
            continue
        if root < critical and distance > FAR * error:
            return math.inf
        newton = distance + (critical - root) / slope if slope > 0 else math.inf
        if root < critical and distance > 0.999 * room and newton >= room:
            return room
        if abs(root - critical) < TOLERANCE and abs(newton - distance) < 0.01 * distance:
            return min(newton, room)
        if root < critical:
            inside = max(inside, distance)
        else:
            outside = min(outside, distance)
        if outside - inside < 1e-6 * inside:
            return inside
        # Missing the goal by much, or not reaching the floor, shows that the penalty was too soft.
        firmness *= 3 if abs(distance - goal) > 0.1 * goal or goal == room else 0
        if outside == math.inf:
            goal = min(max(newton, inside), 4 * max(inside, goal), room)
        else:
            goal = newton if inside < newton < outside else (inside + outside) / 2
        firmness = max(firmness, slope, 0.3 * critical / goal)
    return math.nan


def crossing_by_refits(
    excess: Callable[[float], float], inside: float, step: float, room: float
) -> float:
    """The first distance beyond `inside` at which `excess`, the root less its critical value, is
    no longer negative. It is `room`, which may be infinite, if there is none up to there.

    Refits give no slope, and their profile can jump between local maxima. The result is then on
    the far side of the jump, so that a refit there is rejected.
    """
    from scipy.optimize import brentq  # slow to import, and seldom needed

    rejected = []

    def recorded(distance: float) -> float:
        found = min(excess(distance), FAR)  # a refit can fail with no likelihood at all
        if found > -REFIT_TOLERANCE:
            rejected.append(distance)
        return found if abs(found) >= REFIT_TOLERANCE else 0.0

    before = math.nan
    for doublings in range(DOUBLINGS):
        outside = min(inside + step * 2**doublings, room)
        now = recorded(outside)
        if now >= 0:
            root = brentq(recorded, inside, outside, xtol=1e-4 * step, disp=False)
            outside = min(rejected, key=lambda distance: abs(distance - root))
            # A refit may do better now that it has a close neighbour to start from.
            now = recorded(outside)
            if now >= 0:
                return outside
        if outside == room:
            return room
        if doublings >= DOUBLINGS_TO_LEVEL and abs(now - before) < LEVEL_CHANGE:
            break
        inside, before = outside, now
    return room

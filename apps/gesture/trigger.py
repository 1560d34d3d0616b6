"""Debounces a lasting condition into a single event."""

import math
from dataclasses import dataclass

from edgepose.errors import InputError

MAX_TIME_S = 3600
# A trigger resets after its condition has been false, or unknown, for this long.
RELEASE_S, UNKNOWN_RELEASE_S = 0.2, 0.8
_MAX_DROPOUT_S = 0.11  # a shorter interruption does not restart the hold


@dataclass(frozen=True)
class Timing:
    """The user's timing options. Raises `InputError` for a value outside 0 to `MAX_TIME_S`."""

    hold_s: float = 0.25  # how long a posture or a sign is held before it fires
    cooldown_s: float = 0.8  # the minimum interval between two events of one gesture from one person
    dwell_s: float = 1.2  # how long the pointer rests before it selects

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 <= value <= MAX_TIME_S:
                raise InputError(f"{name} must be from 0 to {MAX_TIME_S} seconds, got {value!r}")


class Trigger:
    """Becomes ready when its condition has held for `hold_s`. After `fire`, it is latched until the condition ends."""

    def __init__(self, timing: Timing) -> None:
        self.timing = timing
        self.hold_start_s: float | None = None
        self.is_latched = False
        self._last_true_s = self._fired_s = self._time_s = -math.inf

    def update(self, condition: bool | None, time_s: float) -> bool:
        """Returns whether the trigger is ready. `condition` is None if the joints that decide it are not visible."""
        previous_s, self._time_s = self._time_s, time_s
        if not condition:
            if time_s - self._last_true_s > _MAX_DROPOUT_S:
                self.hold_start_s = None
            release_s = UNKNOWN_RELEASE_S if condition is None else RELEASE_S
            if previous_s > self._last_true_s and time_s - self._last_true_s > release_s:
                self.is_latched = False
            return False
        if self.hold_start_s is None:
            self.hold_start_s = time_s
        self._last_true_s = time_s
        # On average the hold began half a frame earlier, which matters at a low frame rate.
        held_s = time_s - self.hold_start_s + min(time_s - previous_s, 0.1) / 2
        has_cooled_down = time_s - self._fired_s >= self.timing.cooldown_s
        return not self.is_latched and has_cooled_down and held_s >= self.timing.hold_s - 1e-6

    def fire(self) -> None:
        """Latches the trigger and starts its cooldown."""
        self.is_latched, self._fired_s = True, self._time_s

    def suppress(self) -> None:
        """Latches the trigger, so that the current hold produces no event."""
        self.is_latched, self._last_true_s = True, self._time_s

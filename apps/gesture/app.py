"""The gesture app as a pipeline sink."""

import math
from typing import Any

from edgepose.apps.gesture.recognizer import GestureRecognizer
from edgepose.media.frames import FrameResult
from edgepose.pose.hands import Hands, HandTracker, remove_hand_false_positives

HEADLINE_DURATION_S = 2.0


class GestureApp:
    """Adds hands, events, the pointer and a headline to each frame's result.

    Args:
        recognizer: Detects the gestures. None uses the default timing and no learned gestures.
        hands: Tracks hands, for signs. None detects body gestures only.
    """

    def __init__(self, recognizer: GestureRecognizer | None = None, hands: HandTracker | None = None) -> None:
        self.recognizer, self.hands = recognizer or GestureRecognizer(), hands
        self._headline, self._caption, self._fired_s = "", "", -math.inf

    def __enter__(self) -> "GestureApp":
        return self

    def __exit__(self, *_: Any) -> None:
        pass

    def find_hands(self, result: FrameResult) -> Hands | None:
        """Sets and returns `result.hands`, and removes poses that are misdetected hands. None without a tracker."""
        if self.hands is None:
            return None
        frame = result.frame
        if frame.still:
            hands = self.hands.photo(frame.image, result.poses)
        else:
            hands = self.hands.update(frame.image, frame.time_s, result.poses)
        result.hands, result.poses = hands, remove_hand_false_positives(result.poses, hands.keypoints)
        return hands

    def write(self, result: FrameResult) -> None:
        """Detects the frame's gestures, and updates `result`."""
        frame, hands = result.frame, self.find_hands(result)
        if frame.still:
            events = self.recognizer.photo(result.poses, hands, frame.source, frame.time_s)
        else:
            events = self.recognizer.update(result.poses, frame.time_s, hands, frame.source, frame.image)
            result.pointer = self.recognizer.pointer
        result.events += events
        if events:
            side = events[-1].details["side"]
            self._headline, self._caption = events[-1].name.replace("_", " "), f"{side} hand" if side else ""
            self._fired_s = frame.time_s
        if events or (not frame.still and 0 <= frame.time_s - self._fired_s < HEADLINE_DURATION_S):
            result.headline, result.caption = self._headline, self._caption

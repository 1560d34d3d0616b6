"""The gesture app: body gestures, hand signs, a wrist pointer and learned gestures."""

from edgepose.apps.gesture.app import GestureApp
from edgepose.apps.gesture.learned import LearnedGesture, load_gestures
from edgepose.apps.gesture.learning import Learner
from edgepose.apps.gesture.recognizer import GestureRecognizer

__all__ = ["GestureApp", "GestureRecognizer", "LearnedGesture", "Learner", "load_gestures"]

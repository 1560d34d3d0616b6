"""The fitness app: counts repetitions and times holds from tracked poses."""

from edgepose.apps.fitness.app import FitnessApp
from edgepose.apps.fitness.learning import ExerciseLearner
from edgepose.apps.fitness.saving import WorkoutFiles, save_workout
from edgepose.apps.fitness.workout import Workout

__all__ = ["ExerciseLearner", "FitnessApp", "Workout", "WorkoutFiles", "save_workout"]

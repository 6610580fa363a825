"""OLD NAME."""

from surgery.run.baseline import Baseline

Subject = Baseline

"""Simulation studies of how much overdispersion each model can bear."""

from countmix.study.figures import figures
from countmix.study.own import OwnThresholds, thresholds_for
from countmix.study.published import thresholds

__all__ = ["OwnThresholds", "figures", "thresholds", "thresholds_for"]

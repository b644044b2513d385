"""Rewrites from Graph to Graph that cure findings, so that stock TFLM runs the model right."""

from midge.rewrite.repair import REWRITES, Repair, Repaired, repair

__all__ = ["REWRITES", "Repair", "Repaired", "repair"]

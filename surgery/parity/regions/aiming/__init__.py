"""Aim trials at the places where two sides of a region may differ, and tell whether they got there."""

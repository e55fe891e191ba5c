"""Sizes, placement and estimates of what a job will take."""

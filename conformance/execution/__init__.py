"""Runs test cases in worker processes, and recovers when the driver crashes, hangs or disconnects."""

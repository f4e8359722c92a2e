"""Executes GL commands on a context in the current process."""

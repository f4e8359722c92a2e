"""Lowers a case to the commands that every back end executes."""

"""Errors and text formatting that every other package may import."""

"""Typed predicates on the resolved GL state, and their inference from observations."""

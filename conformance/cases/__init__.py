"""Test case definitions, case selection, and the division of a selection into batches."""

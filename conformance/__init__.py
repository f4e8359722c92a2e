"""Test case definitions, scheduling, result comparison, diagnosis and the command line."""

"""Generates cases from the table of GL state: the corpus of `standard`, and the random cases of a hunt."""

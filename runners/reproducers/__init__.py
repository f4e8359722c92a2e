"""Generates standalone C and HTML programs that reproduce a case."""

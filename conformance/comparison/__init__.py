"""Compares the driver's readbacks with the reference, and assigns a status to each case."""

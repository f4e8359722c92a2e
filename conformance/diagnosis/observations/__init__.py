"""Stage 1: pairs the driver's results for a script with the resolved GL state."""

"""Executes GL commands through the agent, a small C program for machines that have no Python."""

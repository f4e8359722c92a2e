"""Executes GL commands as WebGL calls in a web page."""

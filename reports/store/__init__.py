"""Reads and writes the data files of a run: cases.bin and run.json."""

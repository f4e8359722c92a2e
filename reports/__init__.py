"""The storage format of a run, and the reports that are rendered from it."""

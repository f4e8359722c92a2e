"""Run orchestration: executes a run, writes its output directory, and reads that directory back."""

"""Groups the failures of a run into findings. `pipeline.py` runs the stages, which are the sub-packages."""

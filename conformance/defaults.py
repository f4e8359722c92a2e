"""Default option values. This module has no imports, so that --help can use it and stay fast."""

DEFAULT_OUTPUT_DIRECTORY = "blendcheck-results"
DEFAULT_TIMEOUT = 10.0
DEFAULT_HUNT_SECONDS = 60.0
PROFILES = ("quick", "standard", "exhaustive")  # Each is a superset of the previous profile.

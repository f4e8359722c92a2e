"""Stage 3: derives a cause from each reduced case, assigns the failures to the causes, and formats titles."""

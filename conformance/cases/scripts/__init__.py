"""The handwritten cases, with one module per group."""

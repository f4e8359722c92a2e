"""Changes to the reference that may reproduce the pixels of a faulty driver."""

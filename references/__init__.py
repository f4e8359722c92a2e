"""The reference implementation of GL blending. It operates on numpy arrays, with no GL calls and no file I/O."""

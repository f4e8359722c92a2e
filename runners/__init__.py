"""Driver back ends: context creation, GL calls and readback. This package does not compute expected values."""

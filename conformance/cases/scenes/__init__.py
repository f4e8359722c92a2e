"""Generated cases that combine blend states with other render state, which is modeled as independent dimensions."""

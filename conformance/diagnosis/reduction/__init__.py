"""Stage 2: reduces a failing script on the live driver, and varies the result."""

"""A flight recorder for programs that work in steps."""

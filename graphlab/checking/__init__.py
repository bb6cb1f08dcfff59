"""Checking programs and rules: `verify`, `check_rule` and `why_not`."""

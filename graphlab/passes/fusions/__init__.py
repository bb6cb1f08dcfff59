"""The fusion catalogue."""

"""From a scheduled program to machine code that XLA can call."""

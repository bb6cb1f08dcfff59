"""Facts about the machine that a program will run on."""

from graphlab.targets.machine import Machine, assuming, current_machine, host

__all__ = ["Machine", "assuming", "current_machine", "host"]

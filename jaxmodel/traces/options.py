"""How traces are to be read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    partial: bool = False

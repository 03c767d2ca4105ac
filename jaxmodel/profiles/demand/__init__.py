"""How much work a kernel has for each resource, and how its blocks share that work."""

"""Many designs at once: sweeps, sensitivity, and the best design within a budget."""

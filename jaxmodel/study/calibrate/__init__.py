"""Predictions against measurements: reading and pairing them, their errors, and fitting a spec."""

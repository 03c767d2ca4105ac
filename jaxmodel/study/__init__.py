"""What a model is used for: exploring designs, calibrating against measurements, and analysing caches."""

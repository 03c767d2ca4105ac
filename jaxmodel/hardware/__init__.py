"""GPUs: the table of keys, values with units, spec files and other tools' configurations."""

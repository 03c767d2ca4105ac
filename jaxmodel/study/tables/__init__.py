"""The one reader of the tables that users bring: measurements, and lists of designs."""

"""The chains of dependent instructions that decide how long a block takes alone."""

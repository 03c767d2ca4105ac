"""From terms to cycles. This code knows the kinds of term, and no term by name."""

"""Hit rates and traffic at every cache size, and the instructions behind them."""

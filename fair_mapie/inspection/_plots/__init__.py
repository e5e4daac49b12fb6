"""The Displays. Each holds its numbers, and `plot` draws them."""

"""A fitted rule as a plain table, which outlives any pickle."""

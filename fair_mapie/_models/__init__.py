"""From users' models to probabilities for rows that those models never saw."""

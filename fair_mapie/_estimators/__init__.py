"""The two public estimators, and the fitted state that they share."""

"""From calibration rows to a rule, and from the rule to sets. It sees only arrays."""

"""`DecideOrDefer`: thresholds that cap the errors of automatic decisions."""

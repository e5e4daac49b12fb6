"""Turn what users hold into arrays, or say why it can't be done."""

"""Equal mean set sizes: the partition, its two transforms, and the gap that stays."""

"""Equal mean set sizes: the partition, its transforms, and the gap that stays."""

"""Image sources, the decoded cache, splits and batched augmentation."""

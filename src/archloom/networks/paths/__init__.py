"""Networks whose layers sum parallel paths: the spaces of MixPath."""

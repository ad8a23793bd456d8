"""Architecture families and pretrained donors: what is built, not how it is found."""

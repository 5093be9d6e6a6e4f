"""The depth-first searches: FP-Growth, CLOSET and Carpenter."""

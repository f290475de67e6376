"""The regression that the outcome head and the columns head share."""

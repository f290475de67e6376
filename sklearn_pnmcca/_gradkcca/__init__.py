"""GradKCCA: kernel CCA with one point per view in place of a kernel matrix."""

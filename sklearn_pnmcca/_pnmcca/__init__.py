"""The model behind PostNonlinearCCA."""

"""What is fitted on top of the curves: components, predictions of columns, and an outcome."""

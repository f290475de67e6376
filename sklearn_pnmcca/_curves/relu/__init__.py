"""This package implements the ReLU network and the training algorithm of Lyu and Fu."""

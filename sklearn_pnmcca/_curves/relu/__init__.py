"""The ReLU network and the algorithm of Lyu and Fu."""

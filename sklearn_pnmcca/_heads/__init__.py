"""This package holds the heads, which are the models that are fitted on top of the curves.

They give the components, the predictions of columns, and the prediction of an outcome.
"""

"""This package holds the heads, which are the models that are fitted on top of the curves.

A curve is a column's fitted transformation, which undoes its distortion. The heads give the
components, the predictions of columns, and the prediction of an outcome.
"""

"""This package summarises, checks and cleans a table, and splits its rows into folds."""

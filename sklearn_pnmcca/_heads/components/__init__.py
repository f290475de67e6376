"""This package fits the components that several views share."""

"""The components that several views share."""

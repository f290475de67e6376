"""The outcome head: a number or a class, predicted from all the views."""

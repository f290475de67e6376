"""From what users pass to checked row blocks."""

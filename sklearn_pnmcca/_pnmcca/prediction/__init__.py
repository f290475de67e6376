"""From some columns, or from an embedding, to other columns in their original units."""

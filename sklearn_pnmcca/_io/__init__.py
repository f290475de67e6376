"""From the user's containers to blocks of rows. Nothing here judges a value."""

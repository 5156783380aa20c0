"""Data sets by name or in a known layout, and the folder that holds them."""

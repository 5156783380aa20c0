"""A trained run: the ``Run`` class, its record and its folder."""

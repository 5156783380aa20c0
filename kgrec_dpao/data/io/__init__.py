"""From bytes to tables and values, exactly as a ``TableSpec`` says."""

"""``tune``, ``compare``, ``kg-test`` and ``depth-study``, from their arguments to their reports."""

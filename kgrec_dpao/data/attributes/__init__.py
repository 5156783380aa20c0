"""What is known about items and users, as triples."""

"""What becomes of a run after its training: updates, later tests, and forgetting users."""

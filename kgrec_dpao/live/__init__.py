"""What happens between two runs: live events, changes to items, and what was shown."""

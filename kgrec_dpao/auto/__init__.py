"""How ``auto`` is trained: the floor, the candidate generators, their blend and the ranker."""

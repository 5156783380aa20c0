"""Studies of many runs: tuning, comparing, and the controls for DPAO and for the graph."""

"""Full ranking, and the metrics of ranked lists."""

"""A log's rows as events: their ids, times, types and roles."""

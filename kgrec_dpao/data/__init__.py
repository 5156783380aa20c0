"""Tables in: readers, ids, filters, splits and the catalogue."""

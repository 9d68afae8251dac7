"""Power: exact where a noncentral distribution gives it, and by simulation elsewhere."""

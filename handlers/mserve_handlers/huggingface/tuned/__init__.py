"""The tuned encoder path: the same modules and the same answers, with less work."""

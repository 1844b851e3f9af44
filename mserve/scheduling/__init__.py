"""Which request runs where and when. Nothing here does I/O, and time is an argument."""

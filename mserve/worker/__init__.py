"""The processes that run user code, and the template process that they are forked from."""

"""The users' code that both servers run."""

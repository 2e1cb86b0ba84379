"""Other runtimes, each in a child process. To add one, see `record.py`."""

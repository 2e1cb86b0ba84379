"""The time that each node takes, in Opscope or in another runtime."""

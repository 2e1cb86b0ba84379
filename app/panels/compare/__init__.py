"""The Compare panel: the verdict, each tensor's error and the structural changes."""

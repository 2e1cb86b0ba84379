"""The operations that only the compiler makes."""

"""Built engines on a GPU: loading, running and profiling them. The compiler times its own with this."""

"""LAPACK bindings, the thread pool, array types and errors."""

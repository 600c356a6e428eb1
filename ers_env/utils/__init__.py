"""Settings parsing, file storage, array allocation and memory checks."""

"""The formats that releases have written, and the way from each to the next."""

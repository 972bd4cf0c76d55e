"""Reading, describing and encoding data. Never imports torch."""

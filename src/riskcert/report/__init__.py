"""A certificate in words, for a terminal and for a page. Never imports torch."""

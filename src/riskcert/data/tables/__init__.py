"""A table as text, and what its cells mean: levels, numbers, dates or nothing.

Start with `table.Table`.
"""

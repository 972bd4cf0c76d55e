"""A certified model in a form that needs no Python: an ONNX graph, an SQL query or a calculator page.

Start with `formulas`, which says once how a row is encoded and decided. `graph`, `query` and `calculator`
each write those formulas in their own language.
"""

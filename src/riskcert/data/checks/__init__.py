"""Look at the data before training or predicting, and refuse what could give a false claim or a wrong answer.

Start with `screening.screen`, which gathers the findings of `ids`, `copies`, `leakage` and `values`.
`private_runs` has what a private run needs, `overlap` compares two sets, and `new_rows` guards `predict`.
"""

"""Watch a deployed model. Start at `monitor`, which uses `counting` and `drift`, and saves a `folder`."""

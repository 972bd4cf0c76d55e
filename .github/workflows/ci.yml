name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    # The checks install Debian's PostgreSQL and Chromium.
    container: python:3.11-bookworm
    timeout-minutes: 60
    env:
      # Set this variable of the repository to PyTorch's CPU index, to save some 3 GB of CUDA libraries.
      TORCH_INDEX: ${{ vars.TORCH_INDEX }}
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run

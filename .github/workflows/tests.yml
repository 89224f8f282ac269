name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
  schedule:
    - cron: "23 4 * * 1"

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # Ubuntu denies user namespaces to programs without an AppArmor profile, and the sandboxes' tests need them.
      - run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  coverage:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: make coverage
      - uses: actions/upload-artifact@v4
        with:
          name: coverage
          path: htmlcov/
      - run: make test-slow

# Builds and tests on a Mac. This workflow has not been run yet.
name: macOS
on: workflow_dispatch
permissions:
  contents: read
jobs:
  test:
    runs-on: macos-26
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: make doctor
      - run: make test

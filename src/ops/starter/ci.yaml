# Checks each change of the gateway's policies and settings.
# Set the repository variable ANIMUS_PACKAGE to where your build of Animus Gate is: a wheel's URL, or git+https://…
name: Policies
on:
  pull_request:
    paths: [".animus/**"]
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0, persist-credentials: false}
      - run: sudo apt-get update && sudo apt-get install -y cvc5
      - run: pipx install "$PACKAGE"
        env: {PACKAGE: "${{ vars.ANIMUS_PACKAGE }}"}
      - run: animus policy validate --strict
      - run: animus policy test --strict
      - run: animus policy prove
      - run: animus policy diff --rev "origin/$GITHUB_BASE_REF" --fail-on-wider --markdown >> "$GITHUB_STEP_SUMMARY"

# Builds a release's files, and keeps them as artifacts of the run. It publishes nothing.
name: Release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  wheel-and-archive:
    # The binary needs a glibc at least as new as the one that it is built with.
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Build the wheel
        run: pipx run 'maturin>=1.9,<2' build --profile dist --out dist
      - name: Install it, and run the tour
        run: |
          python3 -m venv "$RUNNER_TEMP/installed"
          "$RUNNER_TEMP/installed/bin/pip" install dist/*.whl
          ANIMUS_BIN="$RUNNER_TEMP/installed/bin/animus" examples/tour.sh
      - name: Make the archive
        run: |
          animus="$RUNNER_TEMP/installed/bin/animus"
          version=$("$animus" --version | cut -d' ' -f2)
          [[ "$GITHUB_REF_TYPE" != tag || "$GITHUB_REF_NAME" == "v$version" ]]
          name="animus-gate-$version-x86_64-linux"
          mkdir -p "$name/completions"
          cp "$animus" README.md CHANGELOG.md LICENSE "$name"
          "$animus" completions bash > "$name/completions/animus.bash"
          "$animus" completions zsh > "$name/completions/_animus"
          "$animus" completions fish > "$name/completions/animus.fish"
          tar --create --gzip --file "dist/$name.tar.gz" "$name"
      - uses: actions/upload-artifact@v4
        with: {name: wheel-and-archive, path: dist, if-no-files-found: error}
  image:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Build the image, and make one call in it
        shell: bash
        run: |
          docker build --tag animus-gate .
          docker run --rm animus-gate subject create --title "It works"
          version=$(docker run --rm animus-gate --version | cut -d' ' -f2)
          docker tag animus-gate "animus-gate:$version"
          mkdir dist
          docker save "animus-gate:$version" | gzip > "dist/animus-gate-$version-image.tar.gz"
      - uses: actions/upload-artifact@v4
        with: {name: image, path: dist, if-no-files-found: error}

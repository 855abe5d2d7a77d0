# Copy to .github/workflows/. For GitHub's own runners, where there is no server:
# the models are kept in actions/cache. The variable HFCACHE_REPOSITORY names your
# copy of hfcache's source, as owner/name.
name: Tests
on:
  push:
    branches: [main] # pull requests start from what their base branch has saved
  pull_request:
permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    env:
      HF_TOKEN: ${{ secrets.HF_TOKEN }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.HFCACHE_REPOSITORY }}
          path: .hfcache
      - uses: actions/setup-go@v5
        with:
          go-version-file: .hfcache/go.mod
          cache-dependency-path: .hfcache/go.sum
      - name: Install hfcache
        run: make -C .hfcache install
      - uses: ./.github/actions/hfcache
      - name: Test
        run: make test
      - if: always()
        uses: ./.github/actions/hfcache/save
        with:
          max-size: 4GB

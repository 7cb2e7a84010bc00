# A tag vX.Y.Z publishes the three images and the chart. CONTRIBUTING.md says what the repository must have set.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  version:
    runs-on: ubuntu-latest
    outputs:
      version: ${{ steps.check.outputs.version }}
    steps:
      - uses: actions/checkout@v5
      - id: check
        name: Check the tag and the settings
        run: |
          fail() { echo "::error::$1"; exit 1; }
          version=${GITHUB_REF_NAME#v}
          [ -n "$REGISTRY" ] || fail "set the repository variable REGISTRY to HOST/PATH"
          grep -qxF "version = \"$version\"" pyproject.toml || fail "pyproject.toml is not at $version"
          grep -qxF "version: $version" charts/din/Chart.yaml || fail "the chart is not at $version"
          echo "version=$version" >>"$GITHUB_OUTPUT"

  tests:
    needs: version
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - uses: mamba-org/setup-micromamba@v2
      - run: make lint test PYTHON=python TORCH_INDEX=https://download.pytorch.org/whl/cpu

  images:
    needs: [version, tests]
    runs-on: ubuntu-latest
    strategy:
      matrix:
        include:
          - {image: din-operator, options: --file=Dockerfile}
          - {image: din-cpu, options: --file=images/Dockerfile}
          - {image: din-cuda, options: --file=images/Dockerfile --build-arg=DEVICE=cuda --build-arg=TORCH_INDEX=}
    env:
      IMAGE: ${{ vars.REGISTRY }}/${{ matrix.image }}:${{ needs.version.outputs.version }}
    steps:
      - uses: actions/checkout@v5
      - name: Make room for CUDA's libraries
        if: matrix.image == 'din-cuda'
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache
      - name: Build
        run: docker build ${{ matrix.options }} --tag "$IMAGE" .
      - name: Push
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          docker push "$IMAGE"

  # Last, so that no chart names an image that is not there.
  chart:
    needs: [version, images]
    runs-on: ubuntu-latest
    env:
      VERSION: ${{ needs.version.outputs.version }}
    steps:
      - uses: actions/checkout@v5
      - name: Package, with the images' full names
        run: |
          sed -i -E "s#: (din-(operator|cpu|cuda)):[^ ]+#: $REGISTRY/\1:$VERSION#" charts/din/values.yaml
          cp LICENSE charts/din/
          helm lint --strict charts/din
          helm package charts/din
      - name: Push
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          helm registry login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          helm push "din-$VERSION.tgz" "oci://$REGISTRY/charts"

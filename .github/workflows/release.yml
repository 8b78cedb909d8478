# Publishes the archives and the container image when a version tag is pushed. Started by hand, it
# builds and checks them but publishes nothing. docs/internals/releasing.md has the procedure.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: release-${{ github.ref }}

defaults:
  run:
    shell: bash

jobs:
  version:
    name: Check the version
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    outputs:
      version: ${{ steps.manifest.outputs.version }}
      rust: ${{ steps.manifest.outputs.rust }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false

      - name: Read the versions from Cargo.toml
        id: manifest
        shell: python
        run: |
          import os, tomllib

          with open("Cargo.toml", "rb") as manifest:
              package = tomllib.load(manifest)["workspace"]["package"]
          with open(os.environ["GITHUB_OUTPUT"], "a") as output:
              print(f"version={package['version']}", file=output)
              print(f"rust={package['rust-version']}", file=output)

      - name: Compare the tag with Cargo.toml and the changelog
        if: github.event_name == 'push'
        env:
          VERSION: ${{ steps.manifest.outputs.version }}
        run: |
          if [[ $GITHUB_REF_NAME != "v$VERSION" ]]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml has version $VERSION."
            exit 1
          fi
          if ! grep -qxF "## $VERSION" CHANGELOG.md; then
            echo "::error::CHANGELOG.md has no heading '## $VERSION'."
            exit 1
          fi

  build:
    name: Build for ${{ matrix.platform }}
    needs: version
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-x86_64, runner: ubuntu-24.04 }
          - { platform: linux-aarch64, runner: ubuntu-24.04-arm }
          - { platform: macos-arm64, runner: macos-15 }
          - { platform: macos-x86_64, runner: macos-15-intel }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    env:
      PLATFORM: ${{ matrix.platform }}
      VERSION: ${{ needs.version.outputs.version }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false

      - uses: goreleaser/goreleaser-action@ec59f474b9834571250b370d4735c50f8e2d1e29 # v7.0.0
        with:
          install-only: true
          version: v2.11.2 # Keep this the same as in scripts/release-tools.

      # The archive takes its binary from the image, whose C library is older than the runner's.
      - name: Build the image and its binary
        if: runner.os == 'Linux'
        run: |
          docker build --file deploy/Dockerfile --tag "ghostswarm:$PLATFORM" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=$VERSION" .
          docker run --name built "ghostswarm:$PLATFORM" --version
          mkdir -p target/dist target/archives
          docker cp built:/usr/local/bin/ghostswarm target/dist/ghostswarm
          docker save --output "target/archives/$PLATFORM.image" "ghostswarm:$PLATFORM"

      - name: Build the binary
        if: runner.os == 'macOS'
        env:
          RUSTUP_TOOLCHAIN: ${{ needs.version.outputs.rust }}
          # Without this, the C dependencies are built for the runner's version of macOS.
          MACOSX_DEPLOYMENT_TARGET: "11.0"
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
          cargo build --locked --profile dist

      - name: Pack the archive
        run: scripts/package target/dist/ghostswarm

      - name: Run the README's first job from the archive
        run: scripts/check-archive "target/archives/ghostswarm-$VERSION-$PLATFORM.tar.gz"

      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ${{ matrix.platform }}
          path: target/archives/
          if-no-files-found: error
          retention-days: 7

  publish:
    name: Publish
    if: github.event_name == 'push'
    needs: [version, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write # Creates the release.
      packages: write # Pushes the image.
    env:
      VERSION: ${{ needs.version.outputs.version }}
      PRERELEASE: ${{ contains(needs.version.outputs.version, '-') }}
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          merge-multiple: true

      - name: Push the image
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          # An image's name must be in lower case, and a repository's need not be.
          image=ghcr.io/${GITHUB_REPOSITORY,,}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          sources=()
          for file in *.image; do
            platform=${file%.image}
            docker load --input "$file"
            docker tag "ghostswarm:$platform" "$image:$VERSION-$platform"
            docker push "$image:$VERSION-$platform"
            sources+=("$image:$VERSION-$platform")
          done
          tags=(--tag "$image:$VERSION")
          if [[ $PRERELEASE == false ]]; then
            tags+=(--tag "$image:latest")
          fi
          docker buildx imagetools create "${tags[@]}" "${sources[@]}"

      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum --check ./*.sha256
          files=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME
          gh release create "$GITHUB_REF_NAME" ./*.tar.gz ./*.sha256 \
            --verify-tag --title "$VERSION" --prerelease="$PRERELEASE" --notes-file - <<NOTES
          See [how to install]($files/docs/guides/installing.md), and read the [changelog]($files/CHANGELOG.md) before you upgrade.

          The container image is \`ghcr.io/${GITHUB_REPOSITORY,,}:$VERSION\`.
          NOTES

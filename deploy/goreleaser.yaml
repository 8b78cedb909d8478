# The contents of a release archive. scripts/package runs GoReleaser with this file, and sets the
# variables that it reads.
version: 2
project_name: ghostswarm
dist: target/goreleaser

# Cargo builds the binary beforehand, on the platform that it is for.
builds:
  - builder: rust # The default builder would look for Go, even when it is skipped.
    skip: true

snapshot:
  version_template: "{{ .Env.VERSION }}"

archives:
  - meta: true
    formats: [tar.gz]
    name_template: "ghostswarm-{{ .Version }}-{{ .Env.PLATFORM }}"
    wrap_in_directory: true
    files:
      # A fixed owner, mode and time make the archive the same wherever it is packed.
      - src: target/package/ghostswarm
        strip_parent: true
        info: { owner: root, group: root, mode: 0755, mtime: "{{ .Env.COMMIT_TIME }}" }
      - src: "{README.md,CHANGELOG.md,LICENSE-APACHE,LICENSE-MIT}"
        info: &text { owner: root, group: root, mode: 0644, mtime: "{{ .Env.COMMIT_TIME }}" }
      - { src: config, info: *text }
      - { src: docs, info: *text }
      - { src: deploy/ghostswarm.service, info: *text }
      - { src: deploy/sandbox.Dockerfile, info: *text }

checksum:
  name_template: "ghostswarm-{{ .Version }}-{{ .Env.PLATFORM }}.tar.gz.sha256"

# The workflow publishes the archives of all platforms together.
release:
  disable: true

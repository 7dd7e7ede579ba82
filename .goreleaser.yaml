# What .github/workflows/release.yml publishes for a tag. To build the archives and publish nothing: make snapshot
version: 2
project_name: payonce
dist: bin/release

# The names follow the repository that the workflow runs in, so a clone publishes under its own.
env:
  - IMAGE=ghcr.io/{{ tolower (envOrDefault "GITHUB_REPOSITORY" "local/payonce") }}

builds:
  - main: ./cmd/payonce
    env: [CGO_ENABLED=0, GOWORK=off]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.version=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - name_template: "{{ .ProjectName }}_v{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    wrap_in_directory: true
    files: [LICENSE]

checksum:
  name_template: checksums.txt

dockers:
  - goarch: amd64
    use: buildx
    image_templates: ["{{ .Env.IMAGE }}:{{ .Tag }}-amd64"]
    build_flag_templates: [--target=release, --platform=linux/amd64, --provenance=false]
  - goarch: arm64
    use: buildx
    image_templates: ["{{ .Env.IMAGE }}:{{ .Tag }}-arm64"]
    build_flag_templates: [--target=release, --platform=linux/arm64, --provenance=false]

docker_manifests:
  - name_template: "{{ .Env.IMAGE }}:{{ .Tag }}"
    image_templates:
      - "{{ .Env.IMAGE }}:{{ .Tag }}-amd64"
      - "{{ .Env.IMAGE }}:{{ .Tag }}-arm64"

release:
  # Without this, `goreleaser check` fails in a clone that has no remote.
  github:
    owner: '{{ envOrDefault "GITHUB_REPOSITORY_OWNER" "local" }}'
    name: '{{ base (envOrDefault "GITHUB_REPOSITORY" "payonce") }}'
  prerelease: auto
  header: |
    The image is `{{ .Env.IMAGE }}:{{ .Tag }}`. CHANGELOG.md says what is new.

changelog:
  disable: true

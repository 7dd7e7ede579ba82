FROM golang:1.26-alpine AS build
ENV CGO_ENABLED=0 GOWORK=off
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN go build -trimpath -ldflags="-s -w" -o /payonce ./cmd/payonce

# These files suit any architecture, so a release needs no emulator to make them.
FROM --platform=$BUILDPLATFORM golang:1.26-alpine AS files
# A volume takes its owner from the folder that it is mounted on.
RUN mkdir -p /writable/data /writable/tmp

FROM scratch AS runtime
COPY --from=files /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=files --chown=65532:65532 /writable/ /
USER 65532:65532
ENTRYPOINT ["/payonce"]

# GoReleaser asks for this stage, and brings the binary that it has built.
FROM runtime AS release
COPY payonce /payonce

FROM runtime
COPY --from=build /payonce /payonce

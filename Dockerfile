FROM golang:1.26-alpine AS build
ENV CGO_ENABLED=0 GOWORK=off
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
# A volume takes its owner from the folder that it is mounted on.
RUN go build -trimpath -ldflags="-s -w" -o /payonce ./cmd/payonce && mkdir -p /writable/data /writable/tmp

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build --chown=65532:65532 /writable/ /
COPY --from=build /payonce /payonce
USER 65532:65532
ENTRYPOINT ["/payonce"]

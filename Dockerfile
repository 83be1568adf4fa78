# docker build --build-arg VERSION=v1.2.3 -t ballast:v1.2.3 .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath \
    -ldflags "-s -w -X github.com/ballast/ballast/internal/version.release=$VERSION" \
    -o /out/ ./cmd/cloud-controller-manager

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/cloud-controller-manager /
USER 65532:65532
ENTRYPOINT ["/cloud-controller-manager"]
